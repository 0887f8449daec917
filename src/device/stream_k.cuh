// Stream-K: blocks that share a tile leave their partial results in global memory, and the last merges them.
#pragma once

#include "pack.cuh"

namespace ps {

// A counter goes up in steps of an odd constant with no pattern, so whatever else its memory may hold is told
// from a count, but for one value in 2^64 for each part. Nobody has to clear it beforehand.
constexpr unsigned long long kTicketStep = 0x8d3c5a96e1f47b2bull, kInverseTicketStep = 0xb267328c143e6b83ull;
static_assert(kTicketStep * kInverseTicketStep == 1);

// How many of the `parts` blocks came before this one. It releases and acquires for the whole block.
PS_DEVICE int take_ticket(unsigned long long* counter, int parts) {
  const auto address = __cvta_generic_to_global(counter);
  const auto is_count = [&](unsigned long long held) { return held * kInverseTicketStep < parts; };
  unsigned long long seen;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(seen)
               : "l"(address), "l"(kTicketStep)
               : "memory");
  if (!is_count(seen)) {
    for (unsigned long long expected = seen + kTicketStep;; expected = seen) {
      asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
                   : "=l"(seen)
                   : "l"(address), "l"(expected), "l"((is_count(expected) ? expected : 0) + kTicketStep)
                   : "memory");
      if (seen == expected) break;
    }
  }
  return is_count(seen) ? seen * kInverseTicketStep : 0;
}

// True in the block that comes last, which then sees what the others wrote before. Its first `Threads` call.
template <int Threads>
PS_DEVICE bool arrives_last(unsigned long long* counter, int parts) {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
  int is_last = threadIdx.x == 0 && take_ticket(counter, parts) == parts - 1;
  if (is_last) *counter = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; bar.red.or.pred p, 1, %1, p; selp.b32 %0, 1, 0, p; }"
               : "+r"(is_last)
               : "n"(Threads)
               : "memory");
  return is_last;
}

template <class T, int N>
PS_DEVICE void store_partial(const Pack<T, N>& from, float* to, bool guard = true) {
  if (guard) put((T*)to, from);
}

// From L2, and volatile so that a batch of these is issued together.
template <class T, int N>
PS_DEVICE Pack<T, N> load_partial(const float* from, bool guard = true) {
  Pack<T, N> result = {};
  auto& word = result.word;
  if (!guard) return result;
  const auto address = __cvta_generic_to_global(from);
  if constexpr (N == 4) {
    asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(address));
  } else if constexpr (N == 2) {
    asm volatile("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(address));
  } else {
    asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(word[0]) : "l"(address));
  }
  return result;
}

}  // namespace ps
