#include "sim/decoder.h"

#include <algorithm>

#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

const std::map<std::string_view, Opcode>& opcodes() {
  static const auto table = [] {
    std::map<std::string_view, Opcode> table;
    for (const auto family : kOpcodeFamilies) {
      for (const Opcode& opcode : family()) table[opcode.name] = opcode;
    }
    return table;
  }();
  return table;
}

bool is_literal(const Operand& operand) {
  return operand.kind >= Operand::Kind::integer && operand.kind <= Operand::Kind::real;
}

bool is_clock(std::string_view name) {
  return name == "%clock" || name == "%clock64" || name == "%globaltimer";
}

}  // namespace

Decoder::Decoder(Linker& linker, const Statement& statement, std::vector<Instruction>& code)
    : linker(linker), statement_(statement), code_(code) {
  blank_.line = statement.line;
  if (!statement.guard.empty()) {
    const Symbol guard = linker.resolve(statement.guard, statement);
    require(guard.space == Space::reg, "the guard is not a register");
    blank_.guard = guard.row;
    blank_.guard_negated = statement.guard_negated;
  }
  instruction = blank_;
  blank_.counted = false;
}

void Decoder::decode() {
  const std::string_view text = statement_.opcode;
  name_ = text.substr(0, 200);
  while (!opcodes().contains(name_)) {
    if (name_.find('.') == name_.npos) refuse({"the executor does not know this instruction"});
    name_ = name_.substr(0, name_.rfind('.'));
  }
  for (std::size_t dot = name_.size(); dot < text.size();) {
    const std::size_t end = std::min(text.find('.', dot + 1), text.size());
    modifiers_.push_back(text.substr(dot + 1, end - dot - 1));
    dot = end;
  }
  opcodes().at(name_).decode(*this);
  if (!modifiers_.empty()) refuse({"the executor does not know the modifier .", modifiers_[0], " here"});
  require(!has_operand(), "it has too many operands");
  then();
}

void Decoder::refuse(Message problem) const {
  fail_at(statement_.line, {statement_.opcode.substr(0, 200), ": ", join(problem)});
}

void Decoder::require(bool condition, std::string_view problem) const {
  if (!condition) refuse({problem});
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<u8> Decoder::take_any(Names names) {
  for (std::string_view modifier : modifiers_) {
    if (const auto found = std::ranges::find(names, modifier); found != names.end()) {
      take(modifier);
      return found - names.begin();
    }
  }
  return std::nullopt;
}

u8 Decoder::take_one(Names names) {
  const auto found = take_any(names);
  if (!found) refuse({"it lacks a modifier such as .", *names.begin()});
  return *found;
}

std::string_view Decoder::take_prefixed(std::string_view prefix) {
  for (std::string_view modifier : modifiers_) {
    if (modifier.starts_with(prefix) && take(modifier)) return modifier.substr(prefix.size());
  }
  return {};
}

bool Decoder::has_type() const {
  return std::ranges::any_of(modifiers_, [](std::string_view each) { return type_named(each).has_value(); });
}

Type Decoder::peek_type() const {
  for (std::string_view modifier : modifiers_) {
    if (const auto type = type_named(modifier)) return *type;
  }
  refuse({"it lacks a type that the executor knows"});
}

Type Decoder::take_type() {
  const Type type = peek_type();
  modifiers_.erase(std::ranges::find(modifiers_, type, type_named));
  return type;
}

Space Decoder::take_space() {
  for (std::string_view modifier : modifiers_) {
    const auto space = space_named(modifier);
    if (space && *space != Space::reg && take(modifier)) return *space;
  }
  return Space::generic;
}

u32 Decoder::take_vector() {
  const auto found = take_any({"v2", "v4", "v8"});
  return found ? 2 << *found : 1;
}

bool Decoder::take_rounding() {
  const auto found = take_any({"rn", "rz", "rm", "rp", "rna"});
  if (found) instruction.rounding = Rounding(*found);
  return found.has_value();
}

void Decoder::take_order(Order fallback) {
  const auto order = take_any({"weak", "relaxed", "acquire", "release", "acq_rel"});
  instruction.order = order ? Order(*order) : take_any({"volatile", "mmio"}) ? Order::relaxed : fallback;
  instruction.device_scope = take_any({"cta", "cluster", "gpu", "sys"}).value_or(2) >= 2;
}

bool Decoder::take_cache_hints() {
  const bool has_policy = take("L2::cache_hint");
  take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  take_any({"L2::64B", "L2::128B", "L2::256B"});
  take_any(
      {"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  take_any({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  return has_policy;
}

void Decoder::ignore_rest() {
  modifiers_.clear();
  next_ = statement_.operands.size();
}

const Operand& Decoder::peek() const {
  require(has_operand(), "it has too few operands");
  return statement_.operands[next_];
}

const Operand& Decoder::next() {
  const Operand& operand = peek();
  ++next_;
  return operand;
}

u64 Decoder::next_integer() {
  require(peek().kind == Operand::Kind::integer, "an operand must be an integer constant");
  return next().value;
}

std::span<const Operand> Decoder::next_vector(u32 count) {
  const Operand& operand = next();
  const auto items =
      operand.kind == Operand::Kind::vector ? std::span(operand.items) : std::span(&operand, 1);
  if (items.size() != count) refuse({"an operand has ", items.size(), " elements, not ", count});
  return items;
}

Symbol Decoder::resolve(const Operand& operand) {
  require(operand.kind == Operand::Kind::name, "an operand must be a name");
  return linker.resolve(operand.name, statement_);
}

void Decoder::attach(Instruction& to, std::vector<RowId> inputs, std::vector<RowId> outputs) {
  const std::size_t count = inputs.size();
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  const std::span<const RowId> rows = linker.kernel().operand_lists.emplace_back(std::move(inputs));
  to.in = rows.first(count);
  to.out = rows.subspan(count);
}

Instruction Decoder::helper(std::vector<RowId> inputs, std::vector<RowId> outputs) {
  Instruction helper = blank_;
  attach(helper, std::move(inputs), std::move(outputs));
  return helper;
}

void Decoder::then() {
  attach(instruction, std::exchange(in, {}), std::exchange(out, {}));
  code_.push_back(std::exchange(instruction, blank_));
  code_.insert(code_.end(), afterwards_.begin(), afterwards_.end());
  afterwards_.clear();
  addresses_ = 0;
}

void Decoder::compute(Computation computation) {
  require(computation.inputs == in.size() && computation.outputs == out.size(), "this type is not supported");
  instruction.compute = computation.compute;
}

void Decoder::read_immediate(u64 value, Type type) {
  for (u32 row = 0; row < type.rows(); ++row) read_constant(row < 2 ? value >> 32 * row : 0);
}

void Decoder::read_symbol(const Operand& operand, Type type) {
  Symbol symbol{.rows = 1};
  if (is_clock(operand.name)) {
    symbol.row = linker.temporary();
    code_.push_back(helper({}, {symbol.row}));
    code_.back().effect = read_clock;
  } else {
    symbol = resolve(operand);
  }
  const bool is_register = symbol.space == Space::reg;
  if (!is_register && symbol.row == kNoRow) return read_immediate(symbol.address + operand.value, type);
  if (symbol.writable && symbol.rows < type.rows()) refuse({operand.name, " is too narrow"});

  if (const u32 offset = symbol.address + operand.value; offset || operand.negated) {
    require(!is_register || type.rows() == 1, "an offset needs an address");
    const RowId result = linker.temporary();
    code_.push_back(helper({symbol.row, linker.constant(offset)}, {result}));
    code_.back().compute = operand.negated ? lanewise([](u32 value, u32) { return value ^ 1; }).compute
                                           : lanewise([](u32 base, u32 more) { return base + more; }).compute;
    symbol.row = result;
  }
  for (u32 row = 0; row < type.rows(); ++row) {
    in.push_back(row == 0 || symbol.writable ? symbol.row + row : linker.constant(0));
  }
}

void Decoder::read(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::vector && operand.items.size() == 1) return read(operand.items[0], type);
  if (is_literal(operand)) return read_immediate(immediate(operand, type), type);
  read_symbol(operand, type);
}

void Decoder::read(Type type, u32 times) {
  while (times--) read(next(), type);
}

void Decoder::mark_from(std::size_t first, u32& inputs) { inputs |= low_bits(in.size()) & ~low_bits(first); }

void Decoder::read_strictly(Type type) {
  const std::size_t first = in.size();
  read(type);
  mark_from(first, instruction.strict);
}

void Decoder::read_data(const Operand& operand, Type type) {
  const std::size_t first = in.size();
  read(operand, type);
  mark_from(first, instruction.carried);
  instruction.spread = Spread::moved;
}

void Decoder::read_members() {
  read(kB32);
  instruction.members = in.back();
  instruction.strict |= 1u << (in.size() - 1);
}

std::optional<Space> Decoder::read_address(const Operand& operand) {
  require(operand.kind == Operand::Kind::address && !operand.items.empty(), "an operand must be an address");
  const Operand& base = operand.items[0];
  const Symbol symbol = is_literal(base) ? Symbol{} : resolve(base);
  const std::size_t first = in.size();
  in.push_back(symbol.row == kNoRow ? linker.constant(0) : symbol.row);
  in.push_back(symbol.rows > 1 ? symbol.row + 1 : linker.constant(0));
  mark_from(first, instruction.strict);
  const bool is_variable = symbol.space != Space::reg;
  const u64 window = is_variable && instruction.space == Space::generic ? window_of(symbol.space) : 0;
  instruction.offsets[addresses_++] = window + symbol.address + base.value;
  return is_variable ? std::optional(symbol.space) : std::nullopt;
}

void Decoder::write(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::vector && operand.items.size() == 1)
    return write(operand.items[0], type);
  if (operand.name == "_") return void(out.insert(out.end(), type.rows(), linker.sink()));
  const Symbol symbol = resolve(operand);
  if (!symbol.writable) refuse({operand.name, " cannot be written"});
  if (symbol.rows < type.rows()) refuse({operand.name, " is too narrow"});
  for (u32 row = 0; row < type.rows(); ++row) out.push_back(symbol.row + row);

  // ld and cvt may name a wider register, and extend into it.
  if (symbol.rows == 2 && type.rows() == 1) {
    Instruction& widen = afterwards_.emplace_back(helper({symbol.row}, {symbol.row + 1}));
    widen.compute = type.is_signed() ? lanewise([](s32 low) { return low >> 31; }).compute
                                     : lanewise([](u32) { return 0u; }).compute;
    widen.spread = Spread::moved;
    widen.carried = 1;
    widen.waits = false;
  }
}

void Decoder::write_with_predicate(Type type) {
  const Operand& operand = next();
  const bool is_pair = operand.kind == Operand::Kind::pair;
  write(is_pair ? operand.items[0] : operand, type);
  if (is_pair) write(operand.items[1], kPred);
}

}  // namespace pysuper::sim
