// The operations of atom, red, redux and the bulk reductions.
#pragma once

#include "sim/decoder.h"

namespace pysuper::sim {

enum Reduction : u8 {
  kSum,
  kLeast,
  kGreatest,
  kAllBits,
  kAnyBits,
  kOddBits,
  kIncrement,
  kDecrement,
  kExchange,
  kCompareAndSwap
};

Reduction take_reduction(Decoder& decoder, Type type);

// Combines `size` bytes of `operand` into `value`, element by element. Not for kCompareAndSwap.
void reduce(Reduction reduction, Type type, u8* value, const u8* operand, u32 size);

// For redux and tcgen05.ld.red, whose minima and maxima of floats take .abs and .NaN. Sets the instruction's
// type, mode and variant.
void take_word_reduction(Decoder& decoder, Type type);
u32 reduce_word(const Instruction& instruction, u32 a, u32 b);

}  // namespace pysuper::sim
