// Counter-based random numbers: Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2,
// 3".
#pragma once

#include "base.cuh"

namespace ps {

// Word `place` of the key's stream. Four neighbouring places share their rounds, once this is inlined.
template <class T>
PS_DEVICE T philox(T key, T place) {
  using Wide = unsigned long long;
  const Wide block = Wide(place) >> 2;
  unsigned a = block, b = block >> 32, c = 0, d = 0, low = key, high = Wide(key) >> 32;
  PS_UNROLL(round, 10) {
    const Wide first = Wide(a) * 0xd2511f53u, second = Wide(c) * 0xcd9e8d57u;
    a = unsigned(second >> 32) ^ b ^ low;
    b = second;
    c = unsigned(first >> 32) ^ d ^ high;
    d = first;
    low += 0x9e3779b9u;
    high += 0xbb67ae85u;
  }
  return T(place & 2 ? (place & 1 ? d : c) : (place & 1 ? b : a));
}

}  // namespace ps
