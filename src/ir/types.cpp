#include "ir/types.h"

#include <bit>

#include "ir/error.h"

namespace pysuper {
namespace {

struct DTypeInfo {
  const char* name;
  int bytes;
  bool has_sign;
};

constexpr DTypeInfo kDTypes[] = {
    {"bool", 1, false},           {"int8", 1, true},        {"uint8", 1, false},
    {"int16", 2, true},           {"uint16", 2, false},     {"int32", 4, true},
    {"uint32", 4, false},         {"int64", 8, true},       {"uint64", 8, false},
    {"float8_e4m3fn", 1, true},   {"float8_e5m2", 1, true}, {"float16", 2, true},
    {"bfloat16", 2, true},        {"float32", 4, true},     {"float4_e2m1fn", 1, true},
    {"float8_e8m0fnu", 1, false},
};

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

}  // namespace

std::string dtype_name(DType dtype) { return info(dtype).name; }
int size_of(DType dtype) { return info(dtype).bytes; }
bool is_signed(DType dtype) { return info(dtype).has_sign; }

DType dtype_named(const std::string& name) {
  for (const DTypeInfo& each : kDTypes) {
    if (name == each.name) return static_cast<DType>(&each - kDTypes);
  }
  fail("unsupported dtype ", name, "; use float16, bfloat16, float32, an integer type or bool");
}

std::int64_t wrap(std::int64_t value, DType dtype) {
  if (dtype == DType::boolean) return value != 0;
  const int spare = 64 - 8 * size_of(dtype);
  const std::uint64_t high = static_cast<std::uint64_t>(value) << spare;
  return is_signed(dtype) ? static_cast<std::int64_t>(high) >> spare
                          : static_cast<std::int64_t>(high >> spare);
}

bool Scalar::operator==(const Scalar& other) const {
  return std::bit_cast<std::uint64_t>(real) == std::bit_cast<std::uint64_t>(other.real) &&
         integer == other.integer;
}

std::size_t RunTime::hash() const {
  std::size_t seed = is_dense + 2 * by_value;
  for (const std::string& size : sizes) hash_into(seed, std::hash<std::string>{}(size));
  hash_into(seed, std::hash<std::string>{}(dim.name));
  return seed;
}

Extent element_count(const Shape& shape) {
  Extent count = 1;
  for (Extent extent : shape) {
    require(extent >= 0, "shape ", shape, " has a negative extent");
    require(!__builtin_mul_overflow(count, extent, &count), "shape ", shape, " has too many elements");
  }
  return count;
}

Shape row_major(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

}  // namespace pysuper
