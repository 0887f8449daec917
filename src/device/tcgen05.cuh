// Products into tensor memory, which one thread issues. Each instruction takes 32 bytes of the depth.
#pragma once

#include "tensor_memory.cuh"
#include "wgmma.cuh"

namespace ps {

// All that a matrix descriptor of tcgen05 has beyond one of wgmma.
constexpr Descriptor kTcgen05Version = 1ull << 46;

// An operand type's code, within its kind of instruction.
template <class T>
constexpr unsigned kTypeCode = is_same<T, f16> || is_same<T, e4m3> ? 0
                               : is_same<T, tf32>                  ? 2
                                                                   : 1;

// The fields that every instruction descriptor has.
template <class A, class B, int Rows, int Columns>
constexpr unsigned kShape = kTypeCode<A> << 7 | kTypeCode<B> << 10 | Columns / 8 << 17 | Rows / 16 << 24;

#define PS_TCGEN05(kind, operands, ...)                                                            \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %1, 0; tcgen05.mma.cta_group::%0.kind::" kind \
               " [%2], " operands ", adds; }" ::"n"(Blocks),                                       \
               "r"(int(adds)), "r"(sums), "l"(b | kTcgen05Version), "r"(form), __VA_ARGS__         \
               : "memory")
#define PS_EITHER_SOURCE(kind)                                \
  if constexpr (is_same<Source, Descriptor>)                  \
    PS_TCGEN05(kind, "%5, %3, %4", "l"(a | kTcgen05Version)); \
  else                                                        \
    PS_TCGEN05(kind, "[%5], %3, %4", "r"(a))

// `Rows` are one block's. `a` describes a matrix in shared memory, or is an address in tensor memory.
template <class A, class B, int Blocks, int Rows, int Columns, int TransposedA, int TransposedB, class Source>
PS_DEVICE void tcgen05_mma(unsigned sums, Source a, Descriptor b, bool adds) {
  constexpr bool kIsInteger = is_same<A, signed char>;
  constexpr unsigned form = kShape<A, B, Blocks * Rows, Columns> | (kIsInteger ? 2 : 1) << 4 |
                            TransposedA << 15 | TransposedB << 16;
  if (!is_leader<Blocks>()) return;
  if constexpr (kIsInteger) {
    PS_EITHER_SOURCE("i8");
  } else if constexpr (sizeof(A) == 1) {
    PS_EITHER_SOURCE("f8f6f4");
  } else if constexpr (sizeof(A) == 2) {
    PS_EITHER_SOURCE("f16");
  } else {
    PS_EITHER_SOURCE("tf32");
  }
}

#define PS_SCALED(kind) \
  PS_TCGEN05(kind, "%5, %3, %4, [%6], [%7]", "l"(a | kTcgen05Version), "r"(a_scales), "r"(b_scales))

// Of 128 rows a block. Each row's scales start at `byte` of its word of tensor memory.
template <class A, class B, class Scale, int Blocks, int Columns>
PS_DEVICE void tcgen05_scaled_mma(unsigned sums, Descriptor a, Descriptor b, unsigned a_scales,
                                  unsigned b_scales, unsigned byte, bool adds) {
  const unsigned form =
      kShape<A, B, Blocks * 128, Columns> | is_same<Scale, e8m0> << 23 | byte << 4 | byte << 29;
  if (!is_leader<Blocks>()) return;
  if constexpr (!is_same<A, e2m1>)
    PS_SCALED("mxf8f6f4.block_scale.block32");
  else if constexpr (is_same<Scale, e8m0>)
    PS_SCALED("mxf4.block_scale.block32");
  else
    PS_SCALED("mxf4nvf4.block_scale.block16");
}

#undef PS_SCALED
#undef PS_EITHER_SOURCE
#undef PS_TCGEN05

PS_DEVICE void write_scales(int offset, unsigned word) { write(offset, Pack<unsigned, 1>{{word}}); }

// A word of scales for each of 128 rows, from 32 lines of 16 bytes to four columns of every 32 lanes.
template <int Blocks>
PS_DEVICE void copy_scales(unsigned address, int offset) {
  const Descriptor lines =
      kTcgen05Version | Descriptor(8 * 16 >> 4) << 32 | (shared_address(offset) & 0x3ffff) >> 4;
  if (!is_leader<Blocks>()) return;
  asm volatile("tcgen05.cp.cta_group::%0.32x128b.warpx4 [%1], %2;" ::"n"(Blocks), "r"(address), "l"(lines)
               : "memory");
}

// NVFP4's scales have no sign. A thread that `owns` a negative one negates its block of elements instead. The
// four blocks lie from `offset` in a tile that is swizzled as TMA leaves it.
template <int Pitch>
PS_DEVICE unsigned without_signs(unsigned scales, bool owns, int tile, int offset) {
  for (unsigned signs = owns ? scales & 0x80808080 : 0; signs; signs &= signs - 1) {
    const int block = tile + swizzle<Pitch, true>(offset + __ffs(signs) - 8);
    Pack<unsigned, 2> elements = read<unsigned, 2>(block);
    PS_UNROLL(i, 2) elements.word[i] ^= 0x88888888;
    write(block, elements);
  }
  return scales & 0x7f7f7f7f;
}

}  // namespace ps
