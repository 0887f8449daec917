// Integer operators as NumPy defines them: they wrap, round down, and are defined for every operand.
#pragma once

#include "base.cuh"

namespace ps {

// In a type whose arithmetic wraps.
template <class T>
PS_DEVICE auto wrapping(T x) {
  if constexpr (sizeof(T) == 8)
    return (unsigned long long)x;
  else
    return unsigned(x);
}

template <class T>
PS_DEVICE bool is_negative(T x) {
  return T(-1) < T(1) && (long long)x < 0;
}

template <class T>
PS_DEVICE T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}
template <class T>
PS_DEVICE T sub(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}
template <class T>
PS_DEVICE T mul(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}
template <class T>
PS_DEVICE T neg(T x) {
  return sub(T(0), x);
}
template <class T>
PS_DEVICE T abs(T x) {
  return is_negative(x) ? neg(x) : x;
}

template <class T>
PS_DEVICE T invert(T x) {
  return T(~x);
}
PS_DEVICE bool invert(bool x) { return !x; }

template <class T>
PS_DEVICE T shl(T x, T by) {
  return wrapping(by) < 8 * sizeof(T) ? T(wrapping(x) << by) : T(0);
}
template <class T>
PS_DEVICE T shr(T x, T by) {
  return wrapping(by) < 8 * sizeof(T) ? T(x >> by) : T(is_negative(x) ? -1 : 0);
}

template <class T>
PS_DEVICE bool has_bit(T x, T place) {
  return wrapping(place) < 64 && (long long)x >> place & 1;
}

template <class T>
PS_DEVICE T floordiv(T a, T b) {
  if (b == 0) return 0;
  if (is_negative(b) && b == T(-1)) return neg(a);
  return T(a / b - (a % b != 0 && is_negative(a) != is_negative(b)));
}

template <class T>
PS_DEVICE T mod(T a, T b) {
  return b == 0 ? T(0) : sub(a, mul(b, floordiv(a, b)));
}

}  // namespace ps
