// Turns one PTX statement into instructions. The function for an opcode takes the modifiers that it
// knows and the operands in order; whatever it leaves is an error, so nothing is silently ignored.
#pragma once

#include "sim/error.h"
#include "sim/linker.h"

namespace pysuper::sim {

class Decoder;

struct Opcode {
  std::string_view name;  // the longest name that starts a statement wins
  void (*decode)(Decoder&);
};

// A Compute with the number of rows that it expects, so that wrong types cannot overrun it.
struct Computation {
  Compute compute;
  u32 inputs, outputs;
};

using Names = std::initializer_list<std::string_view>;

class Decoder {
 public:
  Decoder(Linker& linker, const Statement& statement, std::vector<Instruction>& code);
  void decode();

  std::string_view name() const { return name_; }
  bool take(std::string_view modifier);
  // The position in `names` of the one that is present.
  std::optional<u8> take_any(Names names);
  u8 take_one(Names names);
  // The rest of the first modifier that starts so, or nothing.
  std::string_view take_prefixed(std::string_view prefix);
  bool has_type() const;
  Type take_type();
  Type peek_type() const;
  Space take_space();
  u32 take_vector();
  bool take_rounding();
  // .relaxed, .acquire and the like, with their scope.
  void take_order(Order fallback);
  // Hints change no result. Returns whether a cache policy follows the other operands.
  bool take_cache_hints();
  // For an instruction that is only a hint.
  void ignore_rest();

  bool has_operand() const { return next_ < statement_.operands.size(); }
  u32 operands_left() const { return statement_.operands.size() - next_; }
  const Operand& peek() const;
  const Operand& next();
  u64 next_integer();
  // An operand that is a vector of `count`, or a scalar if that is 1.
  std::span<const Operand> next_vector(u32 count);

  void read(const Operand& operand, Type type);
  void write(const Operand& operand, Type type);
  void read(Type type, u32 times = 1);
  void write(Type type) { write(next(), type); }
  // `d|p`, where the predicate may be left out.
  void write_with_predicate(Type type);
  // An input that must be defined.
  void read_strictly(Type type);
  // An input whose undefined bits move with its value.
  void read_data(const Operand& operand, Type type);
  // Two rows, and the next of the instruction's offsets. Returns the space of the variable, if it names one.
  std::optional<Space> read_address(const Operand& operand);
  void read_constant(u32 value) { in.push_back(linker.constant(value)); }
  void read_members();
  void needs_whole_warp() { instruction.members = linker.constant(kAllLanes); }
  Symbol resolve(const Operand& operand);

  void compute(Computation computation);
  // Ends the instruction, and starts an uncounted one that runs after it.
  void then();
  void require(bool condition, std::string_view problem = "this form is not supported") const;
  [[noreturn]] void refuse(Message problem) const;
  const Statement& statement() const { return statement_; }

  Linker& linker;
  Instruction instruction;
  std::vector<RowId> in, out;

 private:
  Instruction helper(std::vector<RowId> inputs, std::vector<RowId> outputs);
  void attach(Instruction& to, std::vector<RowId> inputs, std::vector<RowId> outputs);
  void read_symbol(const Operand& operand, Type type);
  void read_immediate(u64 value, Type type);
  void mark_from(std::size_t first, u32& inputs);

  const Statement& statement_;
  std::vector<Instruction>& code_;
  std::vector<Instruction> afterwards_;
  Instruction blank_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::size_t next_ = 0, addresses_ = 0;
};

}  // namespace pysuper::sim
