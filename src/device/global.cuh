// Loads and stores of global memory. What a guard or a count leaves out loads as zero, and is not stored.
#pragma once

#include "pack.cuh"

// From sm_90 on, a kernel may start while its inputs are being written, so they do not count as constant.
#if __CUDA_ARCH__ >= 900
#define PS_LOAD "ld.global"
#else
#define PS_LOAD "ld.global.nc"
#endif

namespace ps {

// Volatile, so that the compiler leaves a load where it was issued and does not sink it to its first use.
template <int N, class T>
PS_DEVICE Pack<T, N> load(const T* from, bool guard = true) {
  Pack<T, N> result = {};
  auto& word = result.word;
#if __CUDA_ARCH__ >= 1000
  // Under a branch, Blackwell's compiler narrows the value right behind its load, and so waits for each.
  if constexpr (result.kBytes < 4) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p " PS_LOAD ".u%3 %0, [%1]; }"
                 : "+r"(word[0])
                 : "l"(__cvta_generic_to_global(from)), "r"(int(guard)), "n"(8 * result.kBytes));
    return result;
  }
#endif
  if (!guard) return result;
  const auto address = __cvta_generic_to_global(from);
  if constexpr (result.kBytes == 16) {
    asm volatile(PS_LOAD ".v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(address));
  } else if constexpr (result.kBytes == 8) {
    asm volatile(PS_LOAD ".v2.b32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(address));
  } else if constexpr (result.kBytes == 4) {
    asm volatile(PS_LOAD ".b32 %0, [%1];" : "=r"(word[0]) : "l"(address));
  } else if constexpr (result.kBytes == 2) {
    asm volatile(PS_LOAD ".u16 %0, [%1];" : "=r"(word[0]) : "l"(address));
  } else {
    asm volatile(PS_LOAD ".u8 %0, [%1];" : "=r"(word[0]) : "l"(address));
  }
  return result;
}

// Of memory that the kernel also writes, which must not be read as if it were constant.
template <int N, class T>
PS_DEVICE Pack<T, N> load(T* from, bool guard = true) {
  return guard ? get<T, N>(from) : Pack<T, N>{};
}

template <int N, class T>
PS_DEVICE auto load_part(T* from, int count) {
  if (count == N) return load<N>(from);
  decltype(load<N>(from)) result = {};
  PS_UNROLL(i, N - 1) {
    const auto element = load<1>(from + i, i < count);
    PS_UNROLL(w, element.kWords)
    result.word[i * sizeof(T) / 4 + w] |= element.word[w] << i * sizeof(T) % 4 * 8;
  }
  return result;
}

// Into L2.
PS_DEVICE void prefetch(const void* from, bool guard = true) {
  if (guard) asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

template <class T, int N>
PS_DEVICE void store(const Pack<T, N>& from, T* to, bool guard = true) {
  if (guard) put(to, from);
}

template <class T, int N>
PS_DEVICE void store_part(const Pack<T, N>& from, T* to, int count) {
  if (count == N) return put(to, from);
  PS_UNROLL(i, N - 1) {
    Pack<T, 1> element;
    PS_UNROLL(w, element.kWords) element.word[w] = from.word[i * sizeof(T) / 4 + w] >> i * sizeof(T) % 4 * 8;
    store(element, to + i, i < count);
  }
}

}  // namespace ps
