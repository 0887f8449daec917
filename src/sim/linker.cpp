#include "sim/linker.h"

#include <algorithm>
#include <charconv>

#include "sim/decoder.h"
#include "sim/error.h"
#include "sim/special_registers.h"

namespace pysuper::sim {
namespace {

constexpr u32 kMostRows = 1 << 18;
constexpr u64 kLargestFrame = 512 << 10;
constexpr u64 kLargestStaticShared = 128 << 10;  // with the gaps; the hardware allows 48 KiB
constexpr u64 kLargestParameters = 32764;
constexpr u64 kLargestConstantBank = 64 << 10;
constexpr u64 kLargestGlobals = 1 << 28;
// Keeps a null pointer, and an index one past a variable, out of bounds without moving any bank.
constexpr u32 kSharedStart = 1024, kSharedGap = 128;

// Appends a variable to a space that now ends at `end`.
u32 append(u32& end, const Variable& variable, u64 limit) {
  const u64 offset = round_up(end, variable.alignment);
  if (offset + variable.bytes > limit)
    fail_at(variable.line, {variable.name, " does not fit in its state space"});
  end = offset + variable.bytes;
  return offset;
}

}  // namespace

u64 immediate(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::integer) {
    if (type == kPred) return operand.value != 0;
    return type == kF32 || type == kF64 ? encode_float(static_cast<s64>(operand.value), type) : operand.value;
  }
  const Type written = operand.kind == Operand::Kind::single ? kF32 : kF64;
  if (type.bits() == written.bits() || type.bits() < 16) return operand.value;
  const Type wanted = type.is_float() ? type.element() : Type{Family::ieee, type.width};
  return encode_float(decode_float(operand.value, written), wanted.width > 32 ? kF64 : wanted);
}

Linker::Linker(const Module& module, const Function& entry, Kernel& kernel)
    : module_(module), kernel_(kernel), functions_{&entry}, shared_end_(kSharedStart) {
  kernel.name = entry.name;
  kernel.bounds = entry.bounds;
  kernel.architecture = module.architecture;
  kernel.routines.push_back({.name = kernel.name});
  sink_ = temporary();
  for (RowId& row : kernel.scratch) row = temporary();
}

RowId Linker::temporary(u32 rows) {
  if (kernel_.row_count > kMostRows) fail({"the kernel uses more than ", kMostRows, " registers"});
  const RowId first = kernel_.row_count;
  for (u32 each = 0; each < rows; ++each) kernel_.routines[routine_].rows.push_back(kernel_.row_count++);
  return first;
}

RowId Linker::constant(u32 value) {
  const auto [found, is_new] = constants_.try_emplace(value, kernel_.row_count);
  if (is_new) kernel_.constant_rows.emplace_back(kernel_.row_count++, value);
  return found->second;
}

RowId Linker::carry() {
  if (carry_ == kNoRow) carry_ = kernel_.row_count++;
  return carry_;
}

Symbol Linker::special(SpecialRow special, std::string_view name) {
  const auto [found, is_new] = specials_.try_emplace(name, kernel_.row_count);
  if (is_new) {
    special.row = kernel_.row_count++;
    kernel_.special_rows.push_back(special);
    if (name == kReservedSharedName) kernel_.shared_variables.push_back(kReservedShared);
  }
  return {.row = found->second, .rows = 1};
}

template <class Map>
const typename Map::mapped_type* Linker::find(Map Scope::* table, std::string_view name, u32 scope) const {
  const std::vector<Scope>& scopes = functions_[routine_]->scopes;
  for (;; scope = scopes[scope].parent) {
    const Map& map = scopes[scope].*table;
    if (const auto found = map.find(name); found != map.end()) return &found->second;
    if (scope == 0) return nullptr;
  }
}

u32 Linker::label(std::string_view name, const Statement& statement) const {
  const u32* index = find(&Scope::labels, name, statement.scope);
  if (!index) fail_at(statement.line, {"there is no label ", name});
  return *index;
}

u32 Linker::jump_table(std::string_view name, const Statement& statement) {
  const auto* labels = find(&Scope::branch_targets, name, statement.scope);
  if (!labels) fail_at(statement.line, {"there is no list of branch targets ", name});
  std::vector<u32>& table = kernel_.jump_tables.emplace_back();
  for (std::string_view each : *labels) table.push_back(label(each, statement));
  table_owners_.push_back(routine_);
  return kernel_.jump_tables.size() - 1;
}

std::optional<Symbol> Linker::find_variable(std::string_view name, u32 scope) {
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const std::vector<Scope>& scopes = functions_[routine_]->scopes;
  for (;; scope = scopes[scope].parent) {
    const auto& variables = scopes[scope].variables;
    auto found = variables.find(name);
    if (found != variables.end() && !found->second.range) return place(found->second);
    // %r12 may be a member of %r<20> or of %r1<5>.
    for (std::size_t split = digits; split < name.size() && split < digits + 8; ++split) {
      found = variables.find(name.substr(0, split));
      u64 index = ~u64{0};
      std::from_chars(name.data() + split, name.data() + name.size(), index);
      if (found != variables.end() && index < found->second.range) return place(found->second, index);
    }
    if (scope == 0) return std::nullopt;
  }
}

Symbol Linker::find_in_module(std::string_view name, u32 line) {
  if (const auto found = module_.variables.find(name); found != module_.variables.end()) {
    const Space space = found->second.space;
    if (space == Space::reg || space == Space::local || space == Space::param) {
      fail_at(line, {name, " must be declared inside a function"});
    }
    return place(found->second);
  }
  const auto found = module_.functions.find(name);
  if (found == module_.functions.end() || found->second.is_entry) fail_at(line, {name, " is not declared"});
  const u64 index = std::ranges::find(functions_, &found->second) - functions_.begin();
  if (index == functions_.size()) {
    functions_.push_back(&found->second);
    kernel_.routines.push_back({.name = std::string(name)});
  }
  return {.space = Space::code, .address = window_of(Space::code) + index};
}

Symbol Linker::resolve(std::string_view name, const Statement& statement) {
  if (const auto symbol = find_variable(name, statement.scope)) return *symbol;
  if (const auto found = special_register(name)) return special(*found, name);
  // One component of a vector register.
  if (const std::size_t dot = name.rfind('.'); dot != name.npos && dot + 2 == name.size()) {
    const Variable* vector = find(&Scope::variables, name.substr(0, dot), statement.scope);
    const std::size_t component = std::string_view("xyzw").find(name.back());
    if (vector && vector->space == Space::reg && component < vector->vector) {
      const u32 rows = vector->type.rows();
      return {.row = RowId(place(*vector).row + component * rows), .rows = rows, .writable = true};
    }
  }
  return find_in_module(name, statement.line);
}

Symbol Linker::place_in_frame(const Variable& variable) {
  Routine& routine = kernel_.routines[routine_];
  const u32 offset = append(routine.frame_bytes, variable, kLargestFrame);
  return {.space = Space::local, .row = routine.frame, .address = offset};
}

Symbol Linker::place_in_shared(const Variable& variable) {
  if (variable.external) {
    return {.space = Space::shared,
            .row = special(*special_register(kDynamicSharedStart), kDynamicSharedStart).row};
  }
  const u32 offset = append(shared_end_, variable, kLargestStaticShared);
  kernel_.shared_variables.push_back({offset, u32(variable.bytes)});
  shared_end_ = round_up(shared_end_, kSharedGap) + kSharedGap;
  return {.space = Space::shared,
          .row = special(*special_register(kSharedBase), kSharedBase).row,
          .address = offset};
}

Symbol Linker::place(const Variable& variable, u64 index) {
  if (const auto found = placed_.find({&variable, index}); found != placed_.end()) return found->second;
  Symbol symbol{.space = variable.space};
  switch (variable.space) {
    case Space::reg:
      symbol.rows = variable.type.rows() * variable.vector;
      symbol.row = temporary(symbol.rows);
      symbol.writable = true;
      symbol.is_predicate = variable.type == kPred;
      break;
    case Space::shared: symbol = place_in_shared(variable); break;
    case Space::constant: {
      u32 end = kernel_.constant_bank.size();
      symbol.address = append(end, variable, kLargestConstantBank);
      kernel_.constant_bank.resize(end);
      break;
    }
    case Space::global: {
      u64 total = variable.bytes;
      for (const GlobalVariable& each : kernel_.globals) total += each.initial.size();
      if (total > kLargestGlobals) fail_at(variable.line, {"the .global variables are too large"});
      symbol.address = buffer_base(kernel_.globals.size());
      kernel_.globals.push_back({std::string(variable.name), std::vector<u8>(variable.bytes)});
      break;
    }
    default: symbol = place_in_frame(variable);
  }
  symbol.bytes = variable.bytes;
  const bool has_data = variable.space == Space::constant || variable.space == Space::global;
  if (has_data && index == 0) uninitialized_.push_back(&variable);
  return placed_[{&variable, index}] = symbol;
}

void Linker::initialize(const Variable& variable) {
  const u64 address = place(variable).address;
  u64 offset = 0;
  for (const Operand& item : variable.initializer) {
    u64 value[2] = {};
    if (item.kind == Operand::Kind::name) {
      const Symbol symbol = find_in_module(item.name, variable.line);
      value[0] = symbol.address + item.value + (item.generic ? window_of(symbol.space) : 0);
    } else {
      value[0] = immediate(item, variable.type);
    }
    u8* data = variable.space == Space::constant
                   ? kernel_.constant_bank.data() + address
                   : kernel_.globals[(address >> kWindowShift) - kFirstBuffer].initial.data();
    std::memcpy(data + offset, value, variable.type.bytes());
    offset += variable.type.bytes();
  }
}

void Linker::place_parameters() {
  const Function& function = *functions_[routine_];
  const auto declared = [&](std::string_view name) -> const Variable& {
    const Variable& variable = function.scopes[0].variables.at(name);
    if (variable.space != Space::param) fail_at(variable.line, {"parameter ", name, " must be a .param"});
    return variable;
  };
  const auto extent_of = [&](std::string_view name) {
    const Symbol symbol = place(declared(name));
    return Extent{u32(symbol.address), symbol.bytes};
  };
  for (std::string_view name : function.parameters) {
    if (function.is_entry) {
      const Variable& variable = declared(name);
      const Extent extent{append(kernel_.parameter_bytes, variable, kLargestParameters), u32(variable.bytes)};
      kernel_.parameters.push_back({std::string(name), extent});
      placed_[{&variable, 0}] = {.space = Space::param, .address = extent.offset, .bytes = extent.bytes};
    } else {
      kernel_.routines[routine_].parameters.push_back(extent_of(name));
    }
  }
  for (std::string_view name : function.results)
    kernel_.routines[routine_].results.push_back(extent_of(name));
}

// Its branches and jump tables count from its own first instruction.
std::vector<Instruction> Linker::decode_routine() {
  const Function& function = *functions_[routine_];
  std::vector<Instruction> code;
  if (!function.defined) return code;
  kernel_.routines[routine_].defined = true;
  kernel_.routines[routine_].frame = function.is_entry ? constant(0) : temporary();
  place_parameters();

  const std::size_t first_table = kernel_.jump_tables.size();
  std::vector<u32> starts;
  for (const Statement& statement : function.statements) {
    starts.push_back(code.size());
    Decoder(*this, statement, code).decode();
  }
  starts.push_back(code.size());
  const Statement last{.line = code.empty() ? 0 : code.back().line, .opcode = "ret"};
  Decoder(*this, last, code).decode();
  code.back().counted = false;

  for (Instruction& instruction : code) {
    if (instruction.flow == Flow::branch) instruction.target = starts[instruction.target];
  }
  for (std::size_t table = first_table; table < kernel_.jump_tables.size(); ++table) {
    for (u32& target : kernel_.jump_tables[table]) target = starts[target];
  }
  return code;
}

void Linker::link() {
  std::vector<std::vector<Instruction>> bodies;
  for (routine_ = 0; routine_ < functions_.size(); ++routine_) {
    bodies.push_back(decode_routine());
    while (!uninitialized_.empty()) {
      const Variable* variable = uninitialized_.back();
      uninitialized_.pop_back();
      initialize(*variable);
    }
  }
  // Callees come first: a warp runs its lowest address, so lanes in a call catch up with the rest.
  for (u32 routine = bodies.size(); routine-- > 0;) {
    const u32 start = kernel_.routines[routine].start = kernel_.code.size();
    for (Instruction& instruction : bodies[routine]) {
      if (instruction.flow == Flow::branch) instruction.target += start;
      kernel_.code.push_back(instruction);
    }
  }
  for (u32 table = 0; table < table_owners_.size(); ++table) {
    for (u32& target : kernel_.jump_tables[table]) target += kernel_.routines[table_owners_[table]].start;
  }
  kernel_.dynamic_shared_start = round_up(shared_end_, 1024);
}

void decode_kernel(const Module& module, std::string_view entry, Kernel& kernel) {
  std::string entries;
  for (const auto& [name, function] : module.functions) {
    if (!function.is_entry || !function.defined) continue;
    if (name == entry) {
      Linker(module, function, kernel).link();
      return trace_pointers(kernel);
    }
    entries += join({entries.empty() ? "" : ", ", name});
  }
  fail({"the PTX has no entry named '", entry, "'; it has ", entries.empty() ? "none" : entries});
}

}  // namespace pysuper::sim
