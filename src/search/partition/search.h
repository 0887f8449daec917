// Partitions a graph into stages by dynamic programming over its roots, and hands out plans, best first.
//
// Equal pieces are planned once, so twelve equal layers cost one. A piece is planned only if its roofline
// leaves it a chance against the best plan so far. A block program that was written by hand is a stage as it
// stands, until it is rejected.
//
// Which products are recomputed decides what the roots are, so each such choice has a partition of its own.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "search/partition/plan.h"
#include "search/partition/planned_pieces.h"
#include "search/partition/recomputation_choice.h"

namespace pysuper {

struct Options {
  bool allow_tf32 = false;
  bool prune = true;
  KnownSizes known_sizes;
  std::shared_ptr<PlannedPieces> planned = std::make_shared<PlannedPieces>();
};

// Why a stage cannot be used, and so what must change.
enum class Reason : std::uint8_t {
  algebra,
  schedule,   // the roles of its axes
  registers,  // or anything else that smaller tiles would mend
  shared_memory,
  instruction,  // one that it records cannot be emitted
};

Reason reason_named(const std::string& name);

class Search {
 public:
  Search(const KNGraph& graph, const std::vector<Composite>& composites, const Device& device,
         Options options);

  // The cheapest plan that has nothing rejected. Once the budget is spent, the best so far.
  std::optional<Plan> best();
  Plan unfused();
  // The last best plan, with one stage's products on the best other instruction that the GPU has.
  std::optional<Plan> counterpart(int stage);

  // `excess` is the shared memory that the stage proved to need, over what a block can have.
  void reject(int stage, Reason reason, double excess);

  // New stages, with the same buffers, in which one launch has its TileConfig changed by one step.
  std::vector<int> neighbours(int stage);

  // A new stage, with the same buffers, in which one launch has these sizes; or -1, if it then cannot run.
  int resized(int stage, int launch, const FixedSizes& fixed);

  // No later best plan has more bytes live in its workspace at once. What is known of the pieces is kept.
  void limit_workspace(double bytes) { most_workspace_ = bytes; }

  const Stage& stage(int id) const { return stages_.at(id); }
  Effort& effort() { return effort_; }

 private:
  // All that is known of one piece.
  struct Problem {
    KNGraph graph;
    Constraints constraints;
    double roofline = 0;  // the score of its traffic alone
    double least = 0;     // nothing scores less
    long schedules = 0;   // that planning it took
    bool tried = false;
    bool is_slow = false;                // to plan without a cutoff
    int chain = 0;                       // the most products that each feed the next
    int stage = -1;                      // the best, once it is found
    int written = -1;                    // the stage of the unfused program
    std::map<double, Problem*> tighter;  // the same piece, by the most scratch that it may have
  };
  using Cuts = std::vector<int>;  // where each stage ends

  // What is known of a composite that has a program.
  struct ByHand {
    Constraints constraints;
    std::optional<int> stage;  // once it is sized; -1 once it is rejected for good
  };

  Constraints first_constraints() const;
  Problem& problem(int begin, int end);
  double room_for_scratch(int begin, int end) const;
  Problem& within(Problem& problem, double scratch_bytes);
  double score_within(Problem& problem, double scratch_bytes, double cutoff);
  int with_launch(int stage, int at, Launch launch);
  int plan(Problem& problem, const Constraints& constraints, double cutoff);
  double score(Problem& problem, double cutoff);
  std::optional<double> score_if_quick(Problem& problem, double scratch_bytes);
  int stage_by_hand(int begin);
  std::optional<Cuts> unfused_cuts(int first, int last);
  std::optional<Cuts> unfused_cuts();
  std::optional<Cuts> best_cuts(int first, int last, double to_beat);
  std::optional<Cuts> in_each_scope(const std::function<std::optional<Cuts>(int first, int last)>& cut);
  int stage_of(int begin, int end, int Problem::* stage);
  Plan plan_of(const Cuts& cuts, int Problem::* stage);
  void recompute(const Kinds& kinds);
  void find_roots();
  bool inline_less();
  std::optional<Partition> partition(const Kinds& recomputed, double to_beat);
  void reject_by_hand(int stage, Reason reason, double excess);

  const ScopedGraph scoped_;
  const Device device_;
  const Options options_;
  Effort effort_;
  int most_inlined_;
  double most_workspace_ = INFINITY;
  const std::vector<Recomputable> recomputable_;
  Kinds recomputed_;
  std::unique_ptr<FusionRoots> roots_;
  std::deque<Problem> problems_;
  std::unordered_multimap<std::size_t, Problem*> by_hash_;
  std::unordered_map<std::size_t, Problem*> by_key_;
  Cuts cuts_;  // of the last best plan, until something is rejected
  std::deque<Stage> stages_;
  std::vector<Problem*> owners_;   // of each stage; null for one by hand
  std::map<int, ByHand> by_hand_;  // by scope
};

}  // namespace pysuper
