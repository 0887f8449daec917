// Element types, scalars and shapes.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace pysuper {

using Extent = std::int64_t;
using Shape = std::vector<Extent>;

// An e2m1 takes a whole byte, as in NumPy.
enum class DType : std::uint8_t {
  boolean,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  e4m3,
  e5m2,
  f16,
  bf16,
  f32,
  e2m1,
  e8m0
};

std::string dtype_name(DType dtype);  // as NumPy spells it
DType dtype_named(const std::string& name);
int size_of(DType dtype);
bool is_signed(DType dtype);
inline bool is_float(DType dtype) { return dtype >= DType::e4m3; }
inline bool is_float8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

// The low bits of `value` that an integer dtype keeps. A uint64 is held as its bit pattern.
std::int64_t wrap(std::int64_t value, DType dtype);

// `real` is the value of a float, exactly as the user wrote it; `integer` is that of any other dtype.
struct Scalar {
  double real = 0;
  std::int64_t integer = 0;

  bool operator==(const Scalar& other) const;  // by bits, so NaN equals NaN
};

// A size that each call may choose, from `low` to `high`.
struct Dim {
  std::string name;
  Extent low = 0, high = 0;

  bool operator==(const Dim&) const = default;
};

// What a shape leaves to each call. The shape has the upper bounds, and the engine plans for those.
struct RunTime {
  // For each dimension, its real extent as an expression in the Dims, or "" if it is fixed. Empty if all are.
  std::vector<std::string> sizes;
  bool is_dense = false;  // the tensor is row-major in its real extents; else its strides always hold
  bool by_value = false;  // it is one number, which a kernel takes as a parameter
  Dim dim;                // if it has a name: the size that the number is

  bool operator==(const RunTime&) const = default;
  std::size_t hash() const;
};

// A tensor in device memory.
struct Buffer {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;       // in elements
  int alignment = 16;  // of the first element, in bytes
  RunTime run_time;

  bool operator==(const Buffer&) const = default;
};

Extent element_count(const Shape& shape);
Shape row_major(const Shape& shape);

inline Extent floor_div(Extent a, Extent b) { return a / b - (a % b < 0); }  // b > 0
inline Extent ceil_div(Extent a, Extent b) { return floor_div(a + b - 1, b); }

// GCC 12.2 at -O3 has given 10 for an inlined std::gcd(10, 6).
inline Extent common_divisor(Extent a, Extent b) {
  while (b) a = std::exchange(b, a % b);
  return std::abs(a);
}

inline void hash_into(std::size_t& seed, std::size_t value) {
  seed = (seed ^ value) * 0x9e3779b97f4a7c15ull;
  seed ^= seed >> 29;
}

}  // namespace pysuper
