// Chooses a region's axes.
//
// - An axis that an offset divides is split into factors. Under `repeat(k, 4)`, head h becomes the pair
//   (h // 4, h % 4), and only the first reaches k; that is how grouped queries come to share a product.
// - Axes that walk the same dimension of a buffer are merged, so that their terms become one and a schedule
//   can load a row once.
// - Axes that always run together through memory are fused. Their indices then hold // and %, but their
//   offsets do not.
// - The taps of a mirrored filter are reversed, so that the window that they walk is mirrored instead.
#pragma once

#include "search/region/region.h"

namespace pysuper {

Region arrange_axes(Region region);

// Splits one axis that a quotient or a remainder in `index` divides evenly. False if there is none.
bool split_divided_axis(Region& region, const Index& index);

}  // namespace pysuper
