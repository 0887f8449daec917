// The values of a graph that may reach device memory, in an order in which they can be computed. A stage is
// a run of consecutive roots; all other nodes are recomputed by each stage that needs them.
//
// A root is a reduction or a contraction together with the maps that only it feeds, or a computed operand
// of a contraction, or a computed table of a gather, or a value that is read through overlapping windows, or
// an output, or an update, or a value that the user wants stored.
//
// A scan's result is a root too, but no value of its step: each piece that has such a result runs the loop.
//
// An update is a barrier: the roots that read its table come before it, and those that read the result are
// in later stages. The roots of a composite are consecutive, and its inputs and outputs are roots.
//
// A product that is recomputed is no root, nor is any map of it. The roots of each of its passes are
// consecutive.
#pragma once

#include <vector>

#include "search/partition/recomputation.h"

namespace pysuper {

constexpr int kMostInlined = 512;  // nodes that a root recomputes, unless the search has to ask for fewer

struct FusionRoot {
  int node = -1;
  int scope = kNoScope;   // the composite that it is a part of
  Buffer stored;          // how later stages find it
  int serving = -1;       // the output that they read, if one is laid out so
  bool shared = false;    // later stages load it; otherwise it is only an output
  bool optional = false;  // an operand, which the unfused program does not store for its own sake
  const Recomputable* recomputes = nullptr;
  bool multiplies = false;                    // that, as a matrix
  int first_of_pass = -1, last_of_pass = -1;  // the roots of the pass that it lies in
  std::vector<int> outputs;                   // the graph's outputs that it is
  int first_user = -1, last_user = -1;        // roots
  std::vector<int> sources;                   // the nodes that it reads when it is a piece by itself
  std::size_t hash = 0;                       // of that piece
};

// A run of roots, as a graph of its own.
struct Piece {
  struct Result {
    int root;
    int output;  // of the whole graph, or -1 for a copy that only later stages read
  };

  KNGraph graph;             // it has an output for each result; updates come last
  std::vector<int> sources;  // for each input, the node of the whole graph
  std::vector<Result> results;
};

bool only_moves(const Node& node);

class FusionRoots {
 public:
  // No root recomputes more than about `most_inlined` nodes.
  FusionRoots(const ScopedGraph& scoped, int most_inlined,
              const std::vector<const Recomputable*>& recomputed = {});

  int size() const { return roots_.size(); }
  const FusionRoot& operator[](int root) const { return roots_[root]; }
  int end_of_scope(int begin) const;  // the first later root that is in another
  Piece piece(int begin, int end) const;
  std::size_t key(int begin, int end) const;  // equal for equal pieces, and far cheaper to find than they are
  // Whether a run has both a value that the user wants stored and a reader of it.
  bool spans_stored(int begin, int end) const;
  // Whether a run is worth planning, given that each stage of a pass computes its products again. It has one
  // pass at most, and ends inside that only before a matrix product.
  bool respects_passes(int begin, int end) const;
  // The roots whose buffers are in the workspace while that run is a stage.
  std::vector<int> in_workspace(int begin, int end) const;

 private:
  void find_users();
  void mark_stored();
  void mark_composites();
  void mark_tails();
  void mark_operands();
  void mark_windowed();
  void mark_updates();
  void mark_carried();
  void limit_inlining(int most);
  std::vector<int> ready_times() const;
  bool reads_recomputed(int node) const;  // and is no part of it
  void sort_goals(std::vector<int>& goals) const;
  std::vector<int> goals() const;
  std::vector<int> needs_of(int node, int goal) const;  // the roots that it reads
  void place(int goal);
  void place_pass(const std::vector<int>& pass);
  void order();
  void choose_storage(FusionRoot& root) const;
  std::vector<Piece::Result> results_of(int begin, int end) const;
  bool is_table(int node) const;  // of an update
  int tail_of(int anchor) const;
  std::vector<int> readers_of(int node) const;
  bool is_final_sum(int node) const;
  bool only_tensor_cores_read(int node) const;
  bool is_early_addend(int node) const;
  int product_beside(int node) const;
  std::vector<int> inlined(int node) const;  // the nodes that computing it visits, down to leaves and roots

  const ScopedGraph& scoped_;
  const KNGraph& graph_;
  const bool may_reorder_;  // its anchors; a composite, a write or a scan ties them to the program's order
  std::vector<std::vector<int>> users_;  // of each node; -1 stands for the caller
  std::vector<int> latest_anchor_;       // that each node depends on
  std::vector<char> shared_, optional_;
  std::vector<char> external_;                   // outside code reads or writes it
  std::vector<const Recomputable*> recomputed_;  // of which each node is a part, if any
  std::vector<int> root_of_;
  std::vector<FusionRoot> roots_;
};

}  // namespace pysuper
