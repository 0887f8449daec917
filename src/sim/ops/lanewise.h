// Makes an instruction out of a function on one lane's values. The types say which rows it takes:
//     lanewise([](s32 a, s32 b, u64 c) { return s64{a} * b + c; })
// reads four rows and writes two. A parameter of type Modifiers gets the instruction itself.
// The function also runs on the stale values of inactive lanes, so no input may make it trap.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "sim/decoder.h"

namespace pysuper::sim {

using Modifiers = const Instruction&;

// Several results, a row each.
template <std::size_t N>
using Results = std::array<u32, N>;

namespace detail {

template <class T>
constexpr u32 kRowsOf = std::is_reference_v<T> ? 0 : (sizeof(T) + 3) / 4;

template <class T>
T argument(Modifiers instruction, const Row* const* rows, u32 lane) {
  if constexpr (std::is_reference_v<T>) {
    return instruction;
  } else if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(u64{(*rows[1])[lane]} << 32 | (*rows[0])[lane]);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>((*rows[0])[lane]);
  } else {
    return static_cast<T>((*rows[0])[lane]);
  }
}

template <class T>
void deposit(T value, Row* rows, u32 lane) {
  if constexpr (std::is_class_v<T>) {
    for (u32 row = 0; row < value.size(); ++row) rows[row][lane] = value[row];
  } else if constexpr (sizeof(T) == 8) {
    rows[0][lane] = std::bit_cast<u64>(value);
    rows[1][lane] = std::bit_cast<u64>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    rows[0][lane] = std::bit_cast<u32>(value);
  } else {
    rows[0][lane] = value;
  }
}

template <class Function, class Call = decltype(&Function::operator())>
struct Loop;

template <class Function, class Result, class... Arguments>
struct Loop<Function, Result (Function::*)(Arguments...) const> {
  static constexpr u32 kInputs = (kRowsOf<Arguments> + ...), kOutputs = kRowsOf<Result>;

  static constexpr u32 first_row(std::size_t argument) {
    constexpr u32 counts[] = {kRowsOf<Arguments>...};
    u32 row = 0;
    for (std::size_t before = 0; before < argument; ++before) row += counts[before];
    return row;
  }

  template <std::size_t... I>
  static void over(Modifiers instruction, Row* rows, std::index_sequence<I...>) {
    const Row* inputs[kInputs];
    for (u32 row = 0; row < kInputs; ++row) inputs[row] = rows + instruction.in[row];
    Row results[kOutputs];
    for (u32 lane = 0; lane < kLanes; ++lane) {
      deposit(Function{}(argument<Arguments>(instruction,
                                             inputs + std::integral_constant<u32, first_row(I)>{}, lane)...),
              results, lane);
    }
    for (u32 row = 0; row < kOutputs; ++row) rows[instruction.out[row]] = results[row];
  }

  static void portable(Modifiers instruction, Row* rows) {
    over(instruction, rows, std::index_sequence_for<Arguments...>{});
  }

  PYSUPER_VECTORIZED static void vectorized(Modifiers instruction, Row* rows) {
    over(instruction, rows, std::index_sequence_for<Arguments...>{});
  }
};

}  // namespace detail

template <class Function>
Computation lanewise(Function) {
  using Loop = detail::Loop<Function>;
  return {Loop::portable, Loop::kInputs, Loop::kOutputs};
}

// For the common instructions that the baseline x86 vector unit does badly. It doubles their code.
template <class Function>
Computation vectorized(Function) {
  using Loop = detail::Loop<Function>;
  return {Loop::vectorized, Loop::kInputs, Loop::kOutputs};
}

// Calls `make(T{})` with the unsigned type that holds `type`'s rows.
template <class Make>
Computation by_rows(Type type, Make make) {
  return type.rows() == 1 ? make(u32{}) : make(u64{});
}

// Calls `make(T{})` with the C++ integer type for `type`.
template <class Make>
Computation by_integer_type(Type type, Make make) {
  if (type.width == 16) return type.is_signed() ? make(s16{}) : make(u16{});
  if (type.width == 32) return type.is_signed() ? make(s32{}) : make(u32{});
  return type.is_signed() ? make(s64{}) : make(u64{});
}

}  // namespace pysuper::sim
