// Stream-K (ir/threadblock_graph.h): which loops blocks can share, and what that takes.
#pragma once

#include <map>

#include "ir/nest.h"

namespace pysuper {

// The loop of which blocks can each take a run, with the last block merging their results; or -1.
int shareable_loop(const TBGraph& program, const Nest& nest);

// The words that a partial result of so many elements takes. Each starts on a whole vector.
Extent partial_words(Extent elements);

// Where one block leaves the results of that loop.
struct PartialLayout {
  std::map<int, Extent> starts;  // by value
  Extent words = 0;
};
PartialLayout partial_layout(const TBGraph& program, int loop);

// Adds the scratch buffers that its schedule needs to `buffers`, and names them in the schedule.
void add_stream_k_buffers(TBGraph& program, std::vector<Buffer>& buffers);

// Whether the buffers that its schedule names are of the right types, large enough, and its own.
bool has_stream_k_buffers(const TBGraph& program, const std::vector<Buffer>& buffers);

}  // namespace pysuper
