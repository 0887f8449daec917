#include "search/cost/pipes.h"

#include <algorithm>

#include "search/cost/constants.h"

namespace pysuper {

Instructions on_pipes(const Value& map, DType from, double instructions) {
  const OpInfo& op = op_info(map.op);
  if (map.op == Op::cast && is_float(from) != is_float(map.dtype) && from != DType::boolean &&
      map.dtype != DType::boolean)
    return {.all = instructions, .special = instructions};
  if (!is_float(map.dtype) && !is_float(from)) {
    const double words = std::max(size_of(map.dtype), size_of(from)) > kWordBytes ? 2 : 1;
    if (map.op == Op::mul) return {.all = instructions, .floats = words * words * instructions};
    return {.all = instructions, .integers = words * instructions};
  }
  if (op.predicate || map.op == Op::max || map.op == Op::min || map.op == Op::select || map.op == Op::cast)
    return {.all = instructions, .integers = instructions};
  return {.all = instructions, .floats = instructions - op.special, .special = double(op.special)};
}

}  // namespace pysuper
