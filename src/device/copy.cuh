// Asynchronous copies from global to shared memory. What a guard or a count leaves out is filled with zeros.
#pragma once

#include "shared.cuh"

namespace ps {

#define PS_COPY(operands, ...)                                        \
  if constexpr (N * sizeof(T) == 16)                                  \
    asm volatile("cp.async.cg.shared.global " operands::__VA_ARGS__); \
  else                                                                \
    asm volatile("cp.async.ca.shared.global " operands::__VA_ARGS__)

template <int N, class T>
PS_DEVICE void copy(int to, const T* from) {
  PS_COPY("[%0], [%1], %2;", "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
          "n"(N * sizeof(T)));
}

template <int N, class T>
PS_DEVICE void copy_part(int to, const T* from, int count) {
  PS_COPY("[%0], [%1], %2, %3;", "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
          "n"(N * sizeof(T)), "r"(count * int(sizeof(T))));
}

template <int N, class T>
PS_DEVICE void copy(int to, const T* from, bool guard) {
  copy_part<N>(to, from, guard ? N : 0);
}

#undef PS_COPY

PS_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits for this thread's groups of copies, but for the latest `InFlight`.
template <int InFlight>
PS_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(InFlight) : "memory");
}

}  // namespace ps
