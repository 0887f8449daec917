#include "sim/order/clock.h"

#include <algorithm>

namespace pysuper::sim {
namespace {

PYSUPER_VECTORIZED void keep_later(Row* __restrict into, const Row* __restrict from, std::size_t count) {
  for (std::size_t row = 0; row < count; ++row) {
    for (u32 lane = 0; lane < kLanes; ++lane) into[row][lane] = std::max(into[row][lane], from[row][lane]);
  }
}

}  // namespace

void Times::raise(u32 group, const Row& times, Mask lanes) {
  if (group >= groups_.size()) groups_.resize(group + 1);
  Row chosen{};
  blend(chosen, times, lanes);
  keep_later(&groups_[group], &chosen, 1);
}

void Times::join(const Times& other) {
  if (other.groups_.size() > groups_.size()) groups_.resize(other.groups_.size());
  keep_later(groups_.data(), other.groups_.data(), other.groups_.size());
}

void Times::meet(const Times& other) {
  groups_.resize(std::min(groups_.size(), other.groups_.size()));
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    Row& row = groups_[group];
    for (u32 lane = 0; lane < kLanes; ++lane) row[lane] = std::min(row[lane], other.groups_[group][lane]);
  }
}

}  // namespace pysuper::sim
