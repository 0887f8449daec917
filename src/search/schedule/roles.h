// Gives each axis of a region a role, and writes the threadblock graph that results. Tiles come later.
//
// A region's axis may become several of the graph's. In `x[k] / sum over k of x[k]`, a whole k stays one axis
// and x is loaded once. A looped k becomes one axis for each pass, and another for the output.
#pragma once

#include <string>
#include <vector>

#include "search/region/region.h"
#include "search/schedule/mask_bounds.h"

namespace pysuper {

// Unless it is named here, a summed axis is whole and an output axis is on the grid.
struct Roles {
  AxisSet looped = 0;   // reductions walk these
  AxisSet kept = 0;     // output axes that are whole
  AxisSet walked = 0;   // output axes that one loop walks
  AxisSet split = 0;    // the loop over these axes, which may be the walked ones, is shared among blocks,
  int split_axis = -1;  // along this output axis
  bool scalar = false;  // no tensor cores
};

struct UnsizedProgram {
  TBGraph graph;  // every tile is still 1
  std::vector<Mask> masks;
  int split_axis = -1;
  std::vector<int> tile_tests;  // values that test a position within its tile
  bool has_tiles = false;       // it was given whole, so its loops keep all their bounds
};

// The sets of reduced axes that are worth walking in loops.
std::vector<AxisSet> loop_choices(const Region& region);

// The roles that the outputs' axes can then take.
std::vector<Roles> role_choices(const Region& region, AxisSet looped);

// Those under which one split loop takes the sums over `split` and writes the outputs that have those axes.
Roles roles_of_shared_pass(const Region& region, AxisSet looped, AxisSet split, int split_axis);

// Throws Infeasible if the roles admit no order of statements.
UnsizedProgram instantiate(const Region& region, const Roles& roles);

}  // namespace pysuper
