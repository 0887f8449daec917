// Shared memory, addressed by offsets in bytes.
#pragma once

#include "pack.cuh"

namespace ps {

PS_DEVICE char* shared(int offset) {
  extern __shared__ __align__(1024) char ps_shared_memory[];
  return ps_shared_memory + offset;
}

PS_DEVICE unsigned shared_address(int offset) {
  return unsigned(__cvta_generic_to_shared(shared(0))) + offset;
}

// The bits of an offset that number the 16-byte chunks of a row within one pass through the banks.
template <int Pitch>
constexpr unsigned kChunkBits = ((Pitch & -Pitch) - 1) & 0x70;

// Permutes the chunks of a row of `Pitch` bytes by the row's low bits, reversed. Then neither eight rows of
// one chunk, four rows of two, nor two rows of four meet in a bank. Bulk copies have a pattern of their own.
template <int Pitch, bool Bulk = false>
PS_DEVICE int swizzle(unsigned offset) {
  if constexpr (Bulk) return offset ^ (offset >> 3 & kChunkBits<Pitch>);
  const unsigned row = offset / Pitch;
  return offset ^ ((row << 6 & 64 | row << 4 & 32 | row << 2 & 16) & kChunkBits<Pitch>);
}

// From the address of a swizzled offset to that of its sum with `by`, when that sum has no carries. Most of a
// constant `by` is then left to the instruction.
template <int Pitch, bool Bulk = false>
PS_DEVICE int step(int address, unsigned by) {
  const unsigned moved = swizzle<Pitch, Bulk>(by);
  return (address ^ int(moved & kChunkBits<Pitch>)) + int(moved & ~kChunkBits<Pitch>);
}

template <class T, int N>
PS_DEVICE Pack<T, N> read(int offset) {
  return get<T, N>(shared(offset));
}

template <class T, int N>
PS_DEVICE void write(int offset, const Pack<T, N>& from) {
  put(shared(offset), from);
}

#define PS_LDMATRIX(count, operands, ...)                                          \
  if constexpr (Transposed)                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8." count ".trans.shared.b16 " operands \
                 : __VA_ARGS__                                                     \
                 : "r"(shared_address(offset)));                                   \
  else                                                                             \
    asm volatile("ldmatrix.sync.aligned.m8n8." count ".shared.b16 " operands       \
                 : __VA_ARGS__                                                     \
                 : "r"(shared_address(offset)))

template <bool Transposed>
PS_DEVICE void read_matrices(int offset, unsigned& a) {
  PS_LDMATRIX("x1", "{%0}, [%1];", "=r"(a));
}
template <bool Transposed>
PS_DEVICE void read_matrices(int offset, unsigned& a, unsigned& b) {
  PS_LDMATRIX("x2", "{%0, %1}, [%2];", "=r"(a), "=r"(b));
}
template <bool Transposed>
PS_DEVICE void read_matrices(int offset, unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
  PS_LDMATRIX("x4", "{%0, %1, %2, %3}, [%4];", "=r"(a), "=r"(b), "=r"(c), "=r"(d));
}

#undef PS_LDMATRIX

}  // namespace ps
