// A PTX module as written. Names are views into the source text, which must outlive them.
#pragma once

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "sim/ptx/type.h"

namespace pysuper::sim {

struct Operand {
  enum class Kind : u8 {
    name,     // a register, variable, label or `_`, plus `value` bytes
    integer,  // `value`
    single,   // the bits of a float32
    real,     // the bits of a float64
    vector,   // {a, b}
    address,  // [base] or [map, {x, y}]
    list,     // (a, b)
    pair,     // a|b
  };
  Kind kind = Kind::integer;
  bool negated = false;  // !p
  bool generic = false;  // generic(name), in an initializer
  u64 value = 0;
  std::string_view name;
  std::vector<Operand> items;
};

struct Statement {
  u32 line = 0;
  u32 scope = 0;
  std::string_view guard;
  bool guard_negated = false;
  std::string_view opcode;  // with its modifiers
  std::vector<Operand> operands;
};

struct Variable {
  std::string_view name;
  u32 line = 0;
  Space space = Space::reg;
  Type type;
  u32 vector = 1;
  u64 alignment = 1;
  u64 bytes = 0;
  u64 range = 0;  // N of `%r<N>`
  bool external = false;
  std::vector<Operand> initializer;
};

struct Scope {
  u32 parent = 0;
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, u32> labels;  // to the index of a statement
  std::map<std::string_view, std::vector<std::string_view>> branch_targets;
};

using Dim3 = std::array<u32, 3>;
constexpr u64 volume(Dim3 size) { return u64{size[0]} * size[1] * size[2]; }

// What an entry demands of its launch; zeros where it says nothing.
struct LaunchBounds {
  Dim3 required_block{};
  Dim3 largest_block{};
  Dim3 required_cluster{};
};

struct Function {
  std::string_view name;
  bool is_entry = false;
  std::vector<std::string_view> parameters, results;  // declared in scopes[0]
  LaunchBounds bounds;
  std::vector<Scope> scopes{1};
  std::vector<Statement> statements;
  bool defined = false;
};

struct Module {
  u32 architecture = 0;  // 90 for sm_90a
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Function> functions;
};

Module parse(std::string_view source);

}  // namespace pysuper::sim
