#include "search/cost/access.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <ranges>

#include "search/cost/constants.h"

namespace pysuper {
namespace {

// An index over an aligned vector along an axis: a multiple of `multiple`, plus `slope` times the element.
struct OverVector {
  Extent slope = 0;
  Extent multiple = 0;
};

// Nothing, if a quotient may change inside the vector.
std::optional<OverVector> over_vector(const Index& index, int axis, Extent width) {
  OverVector whole{.multiple = index.constant()};
  for (const IndexTerm& term : index.terms()) {
    OverVector own{.multiple = 1};
    if (term.axis == axis) own = {.slope = 1, .multiple = width};
    if (term.dividend) {
      const auto inner = over_vector(*term.dividend, axis, width);
      if (!inner) return {};
      const Extent multiple = common_divisor(inner->multiple, term.divisor);
      if (inner->slope != 0 && (inner->slope != 1 || multiple % width != 0)) return {};
      if (term.kind == IndexTerm::Kind::remainder) own = {.slope = inner->slope, .multiple = multiple};
    }
    whole.slope += own.slope * term.coefficient;
    whole.multiple = common_divisor(whole.multiple, own.multiple * term.coefficient);
  }
  return whole;
}

class PatternFinder {
 public:
  PatternFinder(const Buffer& buffer, const std::vector<Index>& index, const std::vector<int>& data_dims,
                AxisSet data_axes, const Shape& extents, const KnownSizes& known)
      : buffer_(buffer),
        index_(index),
        data_dims_(data_dims),
        extents_(extents),
        known_(known),
        bytes_(size_of(buffer.dtype)),
        data_axes_(data_axes),
        alignment_(common_divisor(kVectorBytes, buffer.alignment)) {}

  AddressPattern run() {
    pattern_.bytes = bytes_;
    find_offset();
    find_steps();
    find_vectors();
    for (int dim = 0; dim < rank(); ++dim) add_window(dim);
    find_box();
    return std::move(pattern_);
  }

 private:
  int rank() const { return index_.size(); }
  bool is_data(int dim) const { return std::ranges::count(data_dims_, dim); }

  bool has_scaled_stride(int dim) const {
    return buffer_.run_time.is_dense &&
           std::ranges::any_of(std::views::iota(dim + 1, rank()), [&](int later) { return varies(later); });
  }

  // The data only says where a slice starts, so along its axis the address takes even steps.
  bool is_slice(int dim) const {
    const int axis = index_[dim].plain_axis();
    const auto has_it = [&](const Index& index) { return index.axes() & bit(axis); };
    return is_data(dim) && axis >= 0 && !(data_axes_ & bit(axis)) &&
           std::ranges::count_if(index_, has_it) == 1 && !has_scaled_stride(dim) &&
           buffer_.strides[dim] * bytes_ % kVectorBytes == 0;
  }

  bool varies(int dim) const {
    return !buffer_.run_time.sizes.empty() && !buffer_.run_time.sizes[dim].empty();
  }

  SizeFacts facts(int dim) const {
    const auto found = known_.find(buffer_.run_time.sizes[dim]);
    return found == known_.end() ? SizeFacts{} : found->second;
  }

  // The offset leaves out the dimensions whose indices are data, and those whose strides are run-time sizes.
  void find_offset() {
    std::vector<Index> fixed(rank());
    Extent fixed_stride = 1;
    bool is_scaled = false;
    for (int dim = rank() - 1; dim >= 0; --dim) {
      const Extent stride = is_scaled ? fixed_stride : buffer_.strides[dim];
      const bool is_apart = (is_data(dim) && !is_slice(dim)) || (is_scaled && index_[dim] != 0);
      if (is_apart) {
        data_axes_ |= index_[dim].axes();
        alignment_ = common_divisor(alignment_, stride * bytes_);
        has_run_time_stride_ |= is_scaled;
      } else {
        fixed[dim] = index_[dim];
      }
      if (!is_data(dim) && !index_[dim].within(buffer_.shape[dim], extents_)) {
        const auto [low, high] = index_[dim].range(extents_);
        const Extent inside = std::min(high, buffer_.shape[dim] - 1) - std::max<Extent>(low, 0) + 1;
        pattern_.inside *= std::max<double>(inside, 0) / (high - low + 1);
        pattern_.padded = true;
        padded_axes_ |= index_[dim].axes();
      }
      pattern_.has_run_time_edge |= varies(dim);
      is_scaled |= buffer_.run_time.is_dense && varies(dim);
      if (!varies(dim)) fixed_stride *= buffer_.shape[dim];
    }
    offset_ = offset_of(buffer_, fixed, extents_);
    pattern_.shift = offset_.constant() * bytes_ & (kVectorBytes - 1);
  }

  int dim_of(int axis) const {
    return std::ranges::find_if(index_, [&](const Index& each) { return each.axes() & bit(axis); }) -
           index_.begin();
  }

  void find_steps() {
    pattern_.base_alignment = alignment_;
    for (const IndexTerm& term : offset_.terms()) {
      const Extent stride = std::abs(term.coefficient) * bytes_;
      if (term.dividend || data_axes_ & bit(term.axis)) {
        pattern_.base_alignment = common_divisor(pattern_.base_alignment, stride);
        continue;
      }
      pattern_.steps.push_back({term.axis, stride, dim_of(term.axis)});
      if (term.coefficient > 0) forward_ |= bit(term.axis) & ~offset_.divided_axes();
    }
    std::ranges::sort(pattern_.steps, {}, [&](const AddressPattern::Step& step) {
      return std::pair(step.stride, -extents_[step.axis]);
    });
    pattern_.joinable = forward_ & ~padded_axes_;
    for (int dim = 0; dim < rank(); ++dim) {
      if (varies(dim)) pattern_.joinable &= ~index_[dim].axes();
    }
  }

  // An edge may cut off the end of a vector, but not its start.
  bool moves_vectors(int axis, Extent width) const {
    const auto own = over_vector(offset_, axis, width);
    if (!own || own->slope != 1 || own->multiple % width != 0) return false;
    for (int dim = 0; dim < rank(); ++dim) {
      if (is_data(dim) || !(index_[dim].axes() & bit(axis))) continue;
      if (!varies(dim) && index_[dim].within(buffer_.shape[dim], extents_)) continue;
      const auto edge = over_vector(index_[dim], axis, width);
      if (!edge || (edge->slope != 0 && (edge->slope != 1 || edge->multiple % width != 0))) return false;
    }
    return true;
  }

  void find_vectors() {
    pattern_.vector_bytes = bytes_;
    AxisSet candidates = 0;
    for (const IndexTerm& term : offset_.terms()) {
      if (term.coefficient == 1) candidates |= term.dividend ? term.dividend->axes() : bit(term.axis);
    }
    for (int axis : members(candidates & ~data_axes_)) {
      for (Extent width = alignment_ / bytes_; width > 1; width /= 2) {
        if (!moves_vectors(axis, width)) continue;
        pattern_.contiguous_axis = axis;
        pattern_.vector_bytes = width * bytes_;
        if (offset_.coefficient(axis) == 0)  // under a remainder
          pattern_.steps.insert(pattern_.steps.begin(), {axis, bytes_, dim_of(axis)});
        return;
      }
    }
  }

  void add_window(int dim) {
    const Index& own = index_[dim];
    AddressPattern::Window window{.irregular = own.divided_axes() | data_axes_,
                                  .is_contiguous = buffer_.strides[dim] == 1};
    if (is_data(dim) || (!window.is_contiguous && std::popcount(own.axes()) < 2)) return;
    Extent alignment = alignment_;
    for (const IndexTerm& term : own.terms()) {
      if (term.dividend) alignment = common_divisor(alignment, term.coefficient * bytes_);
      if (!term.dividend) window.steps.push_back({term.axis, term.coefficient, dim});
    }
    for (int other = 0; other < rank(); ++other) {
      if (other == dim) continue;
      window.irregular |= index_[other].axes();
      const Extent steps = index_[other].axes() ? 1 : index_[other].constant();
      alignment = common_divisor(alignment, steps * buffer_.strides[other] * bytes_);
    }
    window.irregular &= own.axes();
    window.alignment = std::max<Extent>(alignment, bytes_);
    if (!window.steps.empty()) pattern_.windows.push_back(std::move(window));
  }

  // Each tiled axis is a dimension of the tensor map, and one more dimension carries the rest of the offset.
  // The map's extents are then the only edges, so a run-time size must be the extent of a tiled axis.
  void find_box() {
    pattern_.gathered_dims = data_dims_.size();
    pattern_.gathering = data_axes_;
    const auto is_too_long = [&](int dim) {
      return buffer_.shape[dim] > INT_MAX || buffer_.strides[dim] <= 0;
    };
    if (std::ranges::any_of(data_dims_, is_too_long)) return;
    if (has_run_time_stride_ || pattern_.padded || pattern_.contiguous_axis < 0) return;
    const Interval span = offset_.range(extents_);
    if (span.low < 0 || span.high * bytes_ / kVectorBytes >= INT_MAX) return;
    const int fastest = pattern_.contiguous_axis;
    Extent row = extents_[fastest];
    for (int dim = 0; dim < rank(); ++dim) {
      if (!varies(dim)) continue;
      const int axis = index_[dim].plain_axis();
      if (axis < 0 || (is_data(dim) && !is_slice(dim)) || data_axes_ & bit(axis)) return;
      if ((!is_data(dim) && extents_[axis] != buffer_.shape[dim]) || facts(dim).may_be_zero) return;
      pattern_.run_time_axes |= bit(axis);
      if (axis == fastest) row = facts(dim).multiple;
    }
    Extent alignment = common_divisor(alignment_, offset_.constant() * bytes_);
    for (const IndexTerm& term : offset_.terms()) {
      if (term.axis != fastest) alignment = common_divisor(alignment, term.coefficient * bytes_);
    }
    pattern_.box_alignment = alignment;
    pattern_.row_end_multiple = common_divisor(kVectorBytes, row * bytes_);
    for (int axis : members(forward_)) {
      if (extents_[axis] <= INT_MAX) pattern_.box_axes |= bit(axis);
    }
  }

  const Buffer& buffer_;
  const std::vector<Index>& index_;
  const std::vector<int>& data_dims_;
  const Shape& extents_;
  const KnownSizes& known_;
  const Extent bytes_;
  AxisSet data_axes_;
  Extent alignment_;  // in bytes, of the buffer and of what the offset leaves out
  bool has_run_time_stride_ = false;
  Index offset_;
  AxisSet forward_ = 0;  // the axes that only add a positive stride
  AxisSet padded_axes_ = 0;
  AddressPattern pattern_;
};

}  // namespace

AddressPattern address_pattern(const Buffer& buffer, const std::vector<Index>& index,
                               const std::vector<int>& data_dims, AxisSet data_axes, const Shape& extents,
                               const KnownSizes& known) {
  return PatternFinder(buffer, index, data_dims, data_axes, extents, known).run();
}

}  // namespace pysuper
