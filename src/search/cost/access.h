// What is known of a load's or store's addresses before the tiles are.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/threadblock_graph.h"

namespace pysuper {

// What Python knows of a run-time size. To the engine, the size itself is only a text.
struct SizeFacts {
  bool may_be_zero = true;
  Extent multiple = 1;
};
using KnownSizes = std::map<std::string, SizeFacts>;

struct AddressPattern {
  // An axis along which the address takes even steps.
  struct Step {
    int axis;
    Extent stride;  // bytes, in either direction
    int dim;        // of the buffer
  };

  // A dimension whose axes may overlap, as in `x[q + r - 1]`, or whose rows may be copied with some slack.
  struct Window {
    std::vector<Step> steps;  // with strides in elements of that dimension, and signed
    AxisSet irregular = 0;    // its axes that are divided, or that are used elsewhere
    bool is_contiguous = false;
    int alignment = 1;  // in bytes, of what the buffer's other dimensions add
  };

  std::vector<Step> steps;  // by increasing stride
  std::vector<Window> windows;
  int bytes = 4;  // of an element
  int shift = 0;  // the bytes by which the first element is past a multiple of the widest vector

  int contiguous_axis = -1;  // along which neighbours are neighbours in memory
  int vector_bytes = 1;      // the widest vector along it that is always aligned
  int base_alignment = 1;    // in bytes, of the buffer and of all that the steps leave out
  AxisSet joinable = 0;      // the axes that may be joined into one long row
  bool padded = false;       // it reaches outside the buffer
  double inside = 1;         // the share of it that does not
  bool has_run_time_edge = false;

  // A tensor map can describe it if only `box_axes` are tiled, and all of `run_time_axes` are.
  AxisSet box_axes = 0;
  AxisSet run_time_axes = 0;
  int box_alignment = 1;     // in bytes, of the map's address and strides
  int row_end_multiple = 1;  // in bytes, of the length of a whole row along the contiguous axis
  // Each gathered dimension is one more of the map's. Each point of the `gathering` axes is a box of its own.
  int gathered_dims = 0;
  AxisSet gathering = 0;

  // Or -1, if it takes even steps along none of them.
  int fastest_among(AxisSet axes) const {
    for (const Step& step : steps) {
      if (axes & bit(step.axis)) return step.axis;
    }
    return -1;
  }
};

// `data_dims` are gathered or scattered, by indices that have the axes `data_axes`.
AddressPattern address_pattern(const Buffer& buffer, const std::vector<Index>& index,
                               const std::vector<int>& data_dims, AxisSet data_axes, const Shape& extents,
                               const KnownSizes& known);

}  // namespace pysuper
