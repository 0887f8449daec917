#include <algorithm>
#include <charconv>

#include "sim/error.h"
#include "sim/ptx/lexer.h"
#include "sim/ptx/syntax.h"

namespace pysuper::sim {
namespace {

constexpr u32 kDeepestNesting = 64;
constexpr u64 kLargestVariable = u64{1} << 28;

Operand literal(const Token& token) {
  std::string_view text = token.text;
  Operand operand;
  const char prefix = text.size() > 2 && text[0] == '0' ? text[1] | 32 : '\0';
  int base = text[0] == '0' ? 8 : 10;
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    if (prefix == 'f') operand.kind = Operand::Kind::single;
    if (prefix == 'd') operand.kind = Operand::Kind::real;
    base = prefix == 'b' ? 2 : 16;
    text.remove_prefix(2);
  } else if (text.find_first_of(".eE") != text.npos) {
    operand.kind = Operand::Kind::real;
    base = 0;
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  const char* end = text.data() + text.size();
  double real = 0;
  const auto read =
      base ? std::from_chars(text.data(), end, operand.value, base) : std::from_chars(text.data(), end, real);
  if (read.ec != std::errc{} || read.ptr != end) fail_at(token.line, {"'", token.text, "' is not a number"});
  if (!base) operand.value = std::bit_cast<u64>(real);
  return operand;
}

void negate(Operand& operand) {
  switch (operand.kind) {
    case Operand::Kind::single: operand.value ^= u64{1} << 31; break;
    case Operand::Kind::real: operand.value ^= u64{1} << 63; break;
    default: operand.value = -operand.value;
  }
}

class Parser {
 public:
  explicit Parser(std::string_view source) : lexer_(source) {}

  Module module() {
    Module module;
    bool external = false;
    while (lexer_.peek().kind != Token::Kind::end) {
      if (lexer_.accept(".extern")) {
        external = true;
        continue;
      }
      if (at_space()) {
        declare(module.variables, external);
      } else if (at(".entry") || at(".func")) {
        Function parsed = function();
        Function& known = module.functions[parsed.name];
        if (!known.defined) known = std::move(parsed);
      } else if (at(".target")) {
        module.architecture = target();
      } else if (lexer_.accept(".address_size")) {
        if (integer() != 64) fail_at(lexer_.peek().line, {"only 64-bit addresses are supported"});
      } else if (!lexer_.accept(".visible") && !lexer_.accept(".weak") && !lexer_.accept(".common") &&
                 !skip_annotation()) {
        lexer_.unexpected("a PTX directive");
      }
      external = false;
    }
    return module;
  }

 private:
  bool at(std::string_view text) const { return lexer_.peek().text == text; }
  bool at_directive() const { return lexer_.peek().kind == Token::Kind::directive; }
  bool at_space() const { return at_directive() && space_named(lexer_.peek().text.substr(1)); }

  void skip_past(std::string_view text) {
    while (lexer_.next().text != text) continue;
  }

  // Directives that do not change what a kernel does.
  bool skip_annotation() {
    if (at(".version") || at(".target") || at(".file") || at(".loc")) {
      lexer_.skip_line(lexer_.peek().line);
    } else if (at(".pragma") || at(".callprototype") || at(".calltargets")) {
      skip_past(";");
    } else if (at(".section")) {
      skip_past("}");
    } else {
      return false;
    }
    return true;
  }

  u32 target() {
    const u32 line = lexer_.next().line;
    const std::string_view name = lexer_.word();
    u32 number = 0;
    if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), number);
    lexer_.skip_line(line);
    return number;
  }

  u64 integer() {
    if (lexer_.peek().kind != Token::Kind::number) lexer_.unexpected("a number");
    return literal(lexer_.next()).value;
  }

  void check_depth(u32 depth) const {
    if (depth > kDeepestNesting) fail_at(lexer_.peek().line, {"brackets are nested too deeply"});
  }

  Operand group(Operand::Kind kind, std::string_view close, u32 depth) {
    Operand group{.kind = kind};
    if (lexer_.accept(close)) return group;
    do group.items.push_back(operand(depth + 1));
    while (lexer_.accept(","));
    lexer_.expect(close);
    // Inline assembly often puts an immediate in parentheses.
    const bool wraps_number = kind == Operand::Kind::list && group.items.size() == 1 &&
                              group.items[0].kind == Operand::Kind::integer;
    return wraps_number ? group.items[0] : group;
  }

  Operand term(u32 depth) {
    check_depth(depth);
    if (lexer_.accept("{")) return group(Operand::Kind::vector, "}", depth);
    if (lexer_.accept("[")) return group(Operand::Kind::address, "]", depth);
    if (lexer_.accept("(")) return group(Operand::Kind::list, ")", depth);
    if (lexer_.accept("-")) {
      if (lexer_.peek().kind != Token::Kind::number) lexer_.unexpected("a number");
      Operand number = term(depth + 1);
      negate(number);
      return number;
    }
    if (lexer_.peek().kind == Token::Kind::number) return literal(lexer_.next());
    Operand named{.kind = Operand::Kind::name, .negated = lexer_.accept("!")};
    named.name = lexer_.word();
    if (named.name == "generic" && lexer_.accept("(")) {
      named.generic = true;
      named.name = lexer_.word();
      lexer_.expect(")");
    }
    return named;
  }

  Operand operand(u32 depth = 0) {
    Operand first = term(depth);
    if (lexer_.accept("|")) return {.kind = Operand::Kind::pair, .items = {first, term(depth)}};
    while (lexer_.accept("+") || at("-")) first.value += lexer_.accept("-") ? -integer() : integer();
    return first;
  }

  // `.shared .align 16 .b8`: all of a declaration that comes before the name.
  Variable attributes() {
    if (!at_space()) lexer_.unexpected("a state space");
    Variable variable{.line = lexer_.peek().line};
    variable.space = *space_named(lexer_.next().text.substr(1));
    bool describes_pointee = false;
    while (at_directive()) {
      const std::string_view name = lexer_.next().text.substr(1);
      if (name == "align") {
        const u64 alignment = integer();
        if (!std::has_single_bit(alignment) || alignment > 4096) fail_at(variable.line, {"bad alignment"});
        if (!describes_pointee) variable.alignment = alignment;
      } else if (name == "v2" || name == "v4") {
        variable.vector = name[1] - '0';
      } else if (name == "ptr") {
        describes_pointee = true;
      } else if (name == "attribute") {
        skip_past(")");
      } else if (const auto type = type_named(name)) {
        variable.type = *type;
      } else if (!describes_pointee || !space_named(name)) {
        fail_at(variable.line, {"unsupported type or attribute .", name});
      }
    }
    variable.bytes = variable.type.bytes() * variable.vector;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    return variable;
  }

  static void flatten(Operand& operand, std::vector<Operand>& values) {
    if (operand.kind != Operand::Kind::vector) return values.push_back(std::move(operand));
    for (Operand& item : operand.items) flatten(item, values);
  }

  Variable declarator(Variable variable) {
    variable.name = lexer_.word();
    if (lexer_.accept("<")) {
      variable.range = integer();
      lexer_.expect(">");
    }
    while (lexer_.accept("[")) {
      variable.bytes *= at("]") ? 0 : std::min(integer(), kLargestVariable + 1);
      if (variable.bytes > kLargestVariable) fail_at(variable.line, {variable.name, " is too large"});
      lexer_.expect("]");
    }
    if (lexer_.accept("=")) {
      Operand values = operand();
      flatten(values, variable.initializer);
      variable.bytes = std::max<u64>(variable.bytes, variable.initializer.size() * variable.type.bytes());
    }
    return variable;
  }

  void declare(std::map<std::string_view, Variable>& variables, bool external) {
    Variable common = attributes();
    common.external = external;
    do {
      Variable variable = declarator(common);
      variables[variable.name] = std::move(variable);
    } while (lexer_.accept(","));
    lexer_.expect(";");
  }

  std::vector<std::string_view> parameters(Scope& scope) {
    std::vector<std::string_view> names;
    if (!lexer_.accept("(") || lexer_.accept(")")) return names;
    do {
      Variable variable = declarator(attributes());
      names.push_back(variable.name);
      scope.variables[variable.name] = std::move(variable);
    } while (lexer_.accept(","));
    lexer_.expect(")");
    return names;
  }

  Dim3 extents() {
    Dim3 size{1, 1, 1};
    for (u32& extent : size) {
      extent = std::min<u64>(integer(), 1 << 20);
      if (!lexer_.accept(",")) break;
    }
    return size;
  }

  Function function() {
    Function function{.is_entry = lexer_.next().text == ".entry"};
    function.results = parameters(function.scopes[0]);
    function.name = lexer_.word();
    function.parameters = parameters(function.scopes[0]);
    while (at_directive()) {
      if (skip_annotation()) continue;
      const std::string_view name = lexer_.next().text;
      const Dim3 size = lexer_.peek().kind == Token::Kind::number ? extents() : Dim3{};
      if (name == ".reqntid") function.bounds.required_block = size;
      if (name == ".maxntid") function.bounds.largest_block = size;
      if (name == ".reqnctapercluster") function.bounds.required_cluster = size;
    }
    if (lexer_.accept(";")) return function;
    lexer_.expect("{");
    function.defined = true;
    body(function, 0, 0);
    return function;
  }

  void body(Function& function, u32 scope, u32 depth) {
    check_depth(depth);
    while (!lexer_.accept("}")) {
      if (lexer_.accept("{")) {
        function.scopes.push_back({.parent = scope});
        body(function, function.scopes.size() - 1, depth + 1);
      } else if (const bool external = lexer_.accept(".extern"); external || at_space()) {
        declare(function.scopes[scope].variables, external);
      } else if (!lexer_.accept(";") && !skip_annotation()) {
        statement(function, scope);
      }
    }
  }

  void label(Function& function, Scope& scope, std::string_view name) {
    if (!lexer_.accept(".branchtargets")) {
      scope.labels[name] = function.statements.size();
      return;
    }
    do scope.branch_targets[name].push_back(lexer_.word());
    while (lexer_.accept(","));
  }

  void statement(Function& function, u32 scope) {
    Statement statement{.line = lexer_.peek().line, .scope = scope};
    if (lexer_.accept("@")) {
      statement.guard_negated = lexer_.accept("!");
      statement.guard = lexer_.word();
    }
    statement.opcode = lexer_.word();
    if (lexer_.accept(":")) return label(function, function.scopes[scope], statement.opcode);
    if (!at(";")) {
      do statement.operands.push_back(operand());
      while (lexer_.accept(","));
    }
    lexer_.expect(";");
    function.statements.push_back(std::move(statement));
  }

  Lexer lexer_;
};

}  // namespace

Module parse(std::string_view source) { return Parser(source).module(); }

}  // namespace pysuper::sim
