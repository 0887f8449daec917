// Puts a threadblock graph in program order. A value lives in the outermost scope that has its loop axes,
// and a loop sits inside those that its results need.
#pragma once

#include <string>
#include <vector>

#include "ir/threadblock_graph.h"

namespace pysuper {

struct Statement {
  enum class Kind : std::uint8_t { value, store, loop };

  Kind kind = Kind::value;
  int id = 0;                   // in the graph's list of that kind
  std::vector<Statement> body;  // of a loop. The statement of a reduction is in the loop that it walks.
};

struct Nest {
  std::vector<Statement> body;
  std::vector<int> parent;  // of each loop, or -1
  std::vector<int> scope;   // the loop that holds each value's statement, or -1
};

// Fails if a loop needs one of its own results, or if the loops do not form a tree.
Nest nest_of(const TBGraph& graph);

// The program as text, for people.
std::string listing(const TBGraph& graph);

}  // namespace pysuper
