// Gives names their places: rows for registers, addresses for variables, numbers for functions.
// Only what the entry reaches is placed, so `.reg .b32 %r<1000000>` and unused variables cost nothing.
#pragma once

#include "sim/kernel.h"

namespace pysuper::sim {

struct Symbol {
  Space space = Space::reg;
  // A register's rows; for a variable, a row that is added to `address`, if any.
  RowId row = kNoRow;
  u32 rows = 0;
  bool writable = false, is_predicate = false;
  u64 address = 0;
  u32 bytes = 0;
};

class Linker {
 public:
  Linker(const Module& module, const Function& entry, Kernel& kernel);

  // Decodes the entry and everything that it calls.
  void link();

  Symbol resolve(std::string_view name, const Statement& statement);
  u32 label(std::string_view name, const Statement& statement) const;
  u32 jump_table(std::string_view name, const Statement& statement);
  RowId constant(u32 value);
  RowId temporary(u32 rows = 1);
  RowId carry();
  RowId sink() const { return sink_; }
  u32 routine() const { return routine_; }
  Kernel& kernel() { return kernel_; }

 private:
  template <class Map>
  const typename Map::mapped_type* find(Map Scope::* table, std::string_view name, u32 scope) const;
  std::optional<Symbol> find_variable(std::string_view name, u32 scope);
  Symbol find_in_module(std::string_view name, u32 line);
  Symbol place(const Variable& variable, u64 index = 0);
  Symbol place_in_frame(const Variable& variable);
  Symbol place_in_shared(const Variable& variable);
  Symbol special(SpecialRow special, std::string_view name);
  void initialize(const Variable& variable);
  void place_parameters();
  std::vector<Instruction> decode_routine();

  const Module& module_;
  Kernel& kernel_;
  std::vector<const Function*> functions_;  // one for each routine
  u32 routine_ = 0;
  std::map<std::pair<const Variable*, u64>, Symbol> placed_;
  std::vector<const Variable*> uninitialized_;
  std::map<u32, RowId> constants_;
  std::map<std::string_view, RowId> specials_;
  std::vector<u32> table_owners_;
  RowId sink_, carry_ = kNoRow;
  u32 shared_end_;
};

// The bits of an immediate, as a value of `type`.
u64 immediate(const Operand& operand, Type type);

}  // namespace pysuper::sim
