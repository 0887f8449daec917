// Neighbouring elements in registers, as they lie in memory. A pack is what one instruction moves.
#pragma once

#include "base.cuh"
#include "float8.cuh"

namespace ps {

PS_DEVICE float widen_f16(unsigned pair, bool is_high) {
  unsigned short low, high;
  float value;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(is_high ? high : low));
  return value;
}

template <class T, int N>
struct Pack {
  static constexpr int kBytes = N * sizeof(T), kWords = (kBytes + 3) / 4;
  unsigned word[kWords];

  // Of an element that is narrower than a word.
  PS_DEVICE unsigned bits(int i) const {
    if constexpr (N == 1)
      return word[0];
    else
      return word[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8 & (sizeof(T) == 1 ? 0xff : 0xffff);
  }

  PS_DEVICE auto operator[](int i) const {
    if constexpr (is_same<T, f16>) {
      return widen_f16(word[i / 2], i % 2);
    } else if constexpr (is_same<T, e4m3>) {
      return widen_f16(e4m3_as_f16(word[i / 4], i & 2), i % 2);
    } else if constexpr (is_same<T, e5m2>) {
      return widen_f16(e5m2_as_f16(word[i / 4], i & 2), i % 2);
    } else if constexpr (is_same<T, e8m0>) {
      return widen_e8m0(bits(i));
    } else if constexpr (is_same<T, e2m1>) {
      return widen_e2m1(bits(i));
    } else if constexpr (is_same<T, bf16>) {
      return __uint_as_float(i % 2 ? word[i / 2] & 0xffff0000 : word[i / 2] << 16);
    } else if constexpr (is_same<T, float> || is_same<T, tf32>) {
      return __uint_as_float(word[i]);
    } else if constexpr (sizeof(T) == 8) {
      return T((unsigned long long)word[2 * i + 1] << 32 | word[2 * i]);
    } else if constexpr (sizeof(T) == 4) {
      return T(word[i]);
    } else {
      return T(bits(i));
    }
  }
};

// From the bit patterns of elements that are no wider than a word.
template <class T, int N>
PS_DEVICE Pack<T, N> pack_bits(const unsigned (&bits)[N]) {
  Pack<T, N> result = {};
  PS_UNROLL(i, N) result.word[i * sizeof(T) / 4] |= bits[i] << i * sizeof(T) % 4 * 8;
  return result;
}

// Rounds floats to nearest.
template <class T, class Value, int N>
PS_DEVICE Pack<T, N> pack(const Value (&values)[N]) {
  Pack<T, N> result = {};
  if constexpr (is_same<T, f16> || is_same<T, bf16>) {
    PS_UNROLL(i, result.kWords) {
      const float low = values[2 * i], high = N == 1 ? 0 : values[(2 * i + 1) % N];
      if constexpr (is_same<T, f16>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result.word[i]) : "f"(high), "f"(low));
      else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result.word[i]) : "f"(high), "f"(low));
    }
  } else if constexpr (is_same<T, tf32>) {
    PS_UNROLL(i, N) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result.word[i]) : "f"(values[i]));
  } else if constexpr (is_same<T, float>) {
    PS_UNROLL(i, N) result.word[i] = __float_as_uint(values[i]);
  } else if constexpr (sizeof(T) >= 4) {
    PS_UNROLL(i, result.kWords) result.word[i] = unsigned(values[i * 4 / sizeof(T)] >> i * 4 % sizeof(T) * 8);
  } else {
    unsigned bits[N];
    PS_UNROLL(i, N) {
      if constexpr (is_same<T, e4m3>)
        bits[i] = e4m3_bits(values[i]);
      else if constexpr (is_same<T, e5m2>)
        bits[i] = e5m2_bits(values[i]);
      else if constexpr (is_same<T, e8m0>)
        bits[i] = e8m0_bits(values[i]);
      else if constexpr (is_same<T, e2m1>)
        bits[i] = e2m1_bits(values[i]);
      else
        bits[i] = values[i] & (sizeof(T) == 1 ? 0xff : 0xffff);
    }
    result = pack_bits<T>(bits);
  }
  return result;
}

// N of a pack's elements, from the one numbered `first`.
template <int N, class T, int Width>
PS_DEVICE Pack<T, N> slice(const Pack<T, Width>& from, int first) {
  Pack<T, N> result;
  PS_UNROLL(i, result.kWords) result.word[i] = from.word[first * sizeof(T) / 4 + i];
  if constexpr (result.kBytes < 4)
    result.word[0] = result.word[0] >> first * sizeof(T) % 4 * 8 & (1 << 8 * result.kBytes) - 1;
  return result;
}

// Plain accesses of a pack's size.
template <class T, int N>
PS_DEVICE Pack<T, N> get(const void* from) {
  if constexpr (N * sizeof(T) == 16) {
    const uint4 words = *static_cast<const uint4*>(from);
    return {words.x, words.y, words.z, words.w};
  } else if constexpr (N * sizeof(T) == 8) {
    const uint2 words = *static_cast<const uint2*>(from);
    return {words.x, words.y};
  } else if constexpr (N * sizeof(T) == 4) {
    return {*static_cast<const unsigned*>(from)};
  } else if constexpr (N * sizeof(T) == 2) {
    return {*static_cast<const unsigned short*>(from)};
  } else {
    return {*static_cast<const unsigned char*>(from)};
  }
}

template <class T, int N>
PS_DEVICE void put(void* to, const Pack<T, N>& from) {
  const auto& word = from.word;
  if constexpr (N * sizeof(T) == 16)
    *static_cast<uint4*>(to) = {word[0], word[1], word[2], word[3]};
  else if constexpr (N * sizeof(T) == 8)
    *static_cast<uint2*>(to) = {word[0], word[1]};
  else if constexpr (N * sizeof(T) == 4)
    *static_cast<unsigned*>(to) = word[0];
  else if constexpr (N * sizeof(T) == 2)
    *static_cast<unsigned short*>(to) = word[0];
  else
    *static_cast<unsigned char*>(to) = word[0];
}

// How many of N elements lie before the nearest of some edges, given the distance to each.
template <int N, class... Distance>
PS_DEVICE int room(Distance... distances) {
  int count = N;
  ((count = distances < count ? (distances < 0 ? 0 : int(distances)) : count), ...);
  return count;
}

}  // namespace ps
