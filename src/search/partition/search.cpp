#include "search/partition/search.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/limits.h"
#include "ir/names.h"
#include "search/algebra/zero_terms.h"
#include "search/partition/lower_bounds.h"
#include "search/region/axes.h"
#include "search/region/lower.h"
#include "search/schedule/overlapped_tiling.h"
#include "search/tiling/hand_written.h"

namespace pysuper {
namespace {

constexpr size_t kMostJoined = 1024;  // nodes in a stage of several roots; rewrites recurse through them
constexpr int kWindow = 16;           // roots in a stage
constexpr int kMostWhole = 64;        // or in the whole of a graph that has no products
constexpr double kFarWorse = 1;       // launches more than the best way to the same root
constexpr double kFewLaunches = 10;
constexpr long kCostly = 100;     // schedules; a piece that takes more is a miss unless it wins
constexpr int kLongestChain = 3;  // of products, in a piece that is not the whole graph
constexpr int kMostMisses = 2;    // a stage stops growing once it has been far worse this often in a row
constexpr double kAmpleWork = 1.5e6, kWorkPerRoot = 2e3;  // a million takes a few seconds
constexpr double kSpentWork = 1.5;  // times that, after which only short runs are planned
constexpr int kLongestWhenSpent = 4;
constexpr double kQuickWork = 3e5;  // of a whole graph as one piece; a slower one waits until it has a cutoff
constexpr double kRegisterStep = 0.8;   // of a stage's registers, that its successor may use if it spilled
constexpr double kLeastExcess = 1.02;   // by which shared memory is cut after an overflow
constexpr double kHaloHandicap = 1.05;  // for its barriers, which the model does not count
constexpr double kFewestRegisters = 48;
constexpr const char* kReasonNames[] = {"algebra", "schedule", "registers", "shared_memory", "instruction"};
constexpr const char* kRecompute = "compute a product again instead of storing it";
constexpr const char* kByHand = "keep the schedule that was written by hand";

// The latest kind of instruction among its products.
Mma mma_of(const Stage& stage) {
  Mma latest = Mma::mma_sync;
  for (const Launch& launch : stage.candidate.launches) {
    for (const Value& value : launch.programs[0].values)
      latest = std::max(latest, value.multiply.instruction);
  }
  return latest;
}

double most_of(const Stage& stage, double Launch::* resource) {
  double most = 0;
  for (const Launch& launch : stage.candidate.launches) most = std::max(most, launch.*resource);
  return most;
}

// The model took too little for the stage, so its limit shrinks by as much as the stage overflowed.
void cut_shared_memory(ResourceLimits& limits, const Stage& stage, double excess) {
  const double fitting = most_of(stage, &Launch::shared_bytes) / std::max(excess, kLeastExcess);
  limits.shared_bytes = std::min(limits.shared_bytes, fitting);
}

// How a piece did against `rival`, the best other way to the same root. Longer pieces that end there are
// tried until kMostMisses in a row have missed.
struct Attempt {
  double score;  // exact if it is under `far`
  double rival;
  double far;

  // One without a chain of products is cheap to grow, and need only come near.
  bool is_promising(int chain) const { return score < rival || (score < far && chain < 2); }

  // A piece that loses by its traffic alone may yet win once it also holds the producer of its inputs.
  bool is_far_worse(double roofline, double launch) const {
    return std::isfinite(far) && score >= far && roofline < rival - launch / 2;
  }

  bool is_costly_loss(long schedules) const { return score >= rival && score < far && schedules > kCostly; }
};

// Such runs are two for each root, and most are short.
bool is_aligned(int begin, int end) {
  return std::has_single_bit(unsigned(end - begin)) && begin % (end - begin) == 0;
}

Kinds kinds_recomputed(const FusionRoots& roots, int begin, int end) {
  Kinds kinds;
  for (int root = begin; root < end; ++root) {
    if (roots[root].recomputes) kinds.insert(roots[root].recomputes->kind);
  }
  return kinds;
}

// The more work a search has done, as a share of what is ample, the fewer new runs of roots it plans.
bool is_affordable(int begin, int end, double share) {
  return share <= 1 || (is_aligned(begin, end) && (share <= kSpentWork || end - begin <= kLongestWhenSpent));
}

int longest_chain(const KNGraph& graph) {
  std::vector<int> chains{0};
  for (const Node& node : graph.nodes()) {
    int longest = 0;
    for (int arg : node.args) longest = std::max(longest, chains[arg + 1]);
    chains.push_back(longest + (node.kind == NodeKind::contract && !graph.is_in_step(chains.size() - 1)));
  }
  return std::ranges::max(chains);
}

// A composite's program on the buffers of its piece. It stores a result to each buffer that wants it.
TBGraph rebound(const Composite& composite, const FusionRoots& roots, const Piece& piece) {
  TBGraph program = *composite.program;
  program.buffers.clear();
  for (int id : piece.graph.inputs()) program.buffers.push_back(buffer_of(piece.graph.node(id)));
  for (Value& load : program.values) {
    if (load.kind != ValueKind::load) continue;
    require(size_t(load.buffer) < composite.inputs.size(), "a composite's program reads its own output");
    load.buffer = std::ranges::find(piece.sources, composite.inputs[load.buffer]) - piece.sources.begin();
  }
  program.stores.clear();
  for (size_t result = 0; result < piece.results.size(); ++result) {
    const int node = roots[piece.results[result].root].node;
    const int written =
        composite.inputs.size() + (std::ranges::find(composite.outputs, node) - composite.outputs.begin());
    program.stores.push_back(*std::ranges::find(composite.program->stores, written, &Store::buffer));
    program.stores.back().buffer = program.buffers.size();
    program.buffers.push_back(piece.graph.output_buffers()[result]);
  }
  return program;
}

// The form without a spread operand's zero terms comes first, since it nearly always wins.
std::optional<Candidate> plan_inlined(const KNGraph& graph, bool allow_tf32, const Constraints& constraints,
                                      double cutoff, Effort& effort) {
  const Region written = terms_of(graph, allow_tf32);
  const auto sparse =
      constraints.as_written ? std::nullopt : without_zero_terms(written, graph.inputs().size());
  auto best = sparse ? plan_region(arrange_axes(*sparse), constraints, cutoff, effort) : std::nullopt;
  if (!best) return plan_region(arrange_axes(written), constraints, cutoff, effort);
  best->rewrites.insert(best->rewrites.begin(), kDropZeroTerms);
  auto dense = plan_region(arrange_axes(written), constraints, best->score(), effort);
  return dense ? dense : best;
}

std::optional<Candidate> plan_graph(const KNGraph& graph, bool allow_tf32, const Constraints& constraints,
                                    double cutoff, Effort& effort) {
  if (std::ranges::any_of(graph.nodes(), is_scan))
    return plan_region(lower(graph, allow_tf32), constraints, cutoff, effort);
  Overlapped overlapped = plan_with_halos(graph, allow_tf32, constraints, cutoff, effort);
  if (overlapped.is_too_deep_to_inline) return overlapped.best;
  if (overlapped.best) cutoff = std::min(cutoff, kHaloHandicap * overlapped.best->score());
  try {
    if (auto inlined = plan_inlined(graph, allow_tf32, constraints, cutoff, effort)) return inlined;
  } catch (const Infeasible&) {
    if (!overlapped.best) throw;
  }
  return overlapped.best;
}

}  // namespace

Reason reason_named(const std::string& name) { return named<Reason>(kReasonNames, name, "reason"); }

Search::Search(const KNGraph& graph, const std::vector<Composite>& composites, const Device& device,
               Options options)
    : scoped_(graph, composites),
      device_(device),
      options_(std::move(options)),
      most_inlined_(kMostInlined),
      recomputable_(find_recomputable(scoped_)) {
  const Effort::Running running(effort_);
  find_roots();
}

Constraints Search::first_constraints() const {
  return {.limits = {.device = device_}, .known_sizes = &options_.known_sizes};
}

Search::Problem& Search::problem(int begin, int end) {
  Problem*& known = by_key_[roots_->key(begin, end)];
  if (known) return *known;
  KNGraph graph = roots_->piece(begin, end).graph;
  const std::size_t hash = hash_of(graph);
  for (auto [at, last] = by_hash_.equal_range(hash); at != last; ++at) {
    if (same_graph(at->second->graph, graph)) return *(known = at->second);
  }
  const double bytes = least_bytes(graph);
  known = &problems_.emplace_back();
  known->chain = longest_chain(graph);
  known->graph = std::move(graph);
  known->constraints = first_constraints();
  known->constraints.prune = options_.prune;
  known->least = known->roofline = bytes > 0 && options_.prune ? least_score(device_, bytes) : 0;
  by_hash_.emplace(hash, known);
  return *known;
}

// Negative, if the values that are stored around the piece already exceed the limit.
double Search::room_for_scratch(int begin, int end) const {
  if (!std::isfinite(most_workspace_)) return INFINITY;
  double room = most_workspace_;
  for (int root : roots_->in_workspace(begin, end)) room -= workspace_bytes({&(*roots_)[root].stored, 1});
  return room;
}

// The problem itself, unless its best stage has more scratch than this.
Search::Problem& Search::within(Problem& problem, double scratch_bytes) {
  if (problem.stage < 0 || stages_[problem.stage].candidate.scratch_bytes <= scratch_bytes) return problem;
  Problem*& tighter = problem.tighter[scratch_bytes];
  if (!tighter) {
    tighter = &problems_.emplace_back(Problem{.graph = problem.graph,
                                              .constraints = problem.constraints,
                                              .roofline = problem.roofline,
                                              .least = problem.roofline,
                                              .chain = problem.chain});
    tighter->constraints.limits.scratch_bytes = scratch_bytes;
  }
  return *tighter;
}

// A piece is first planned as if it had all of the workspace, since that stage serves it in most places.
double Search::score_within(Problem& problem, double scratch_bytes, double cutoff) {
  double& most_scratch = problem.constraints.limits.scratch_bytes;
  if (!problem.tried || most_scratch < most_workspace_) {
    most_scratch = most_workspace_;
    problem.stage = -1;
    problem.least = problem.roofline;
  }
  score(problem, cutoff);
  return score(within(problem, scratch_bytes), cutoff);
}

// Without a cutoff nothing is pruned, so a hopeless piece can take minutes. Nothing, if this one is slow.
std::optional<double> Search::score_if_quick(Problem& problem, double scratch_bytes) {
  const Effort::Allowance allowance(effort_, kQuickWork);
  try {
    if (!problem.is_slow) return score_within(problem, scratch_bytes, INFINITY);
  } catch (const Exhausted&) {
    problem.is_slow = true;
  }
  return {};
}

// The new stage's id, or -1.
int Search::plan(Problem& problem, const Constraints& constraints, double cutoff) {
  try {
    auto candidate = options_.planned->recall(problem.graph, constraints, cutoff, effort_, [&] {
      return plan_graph(problem.graph, options_.allow_tf32, constraints, cutoff, effort_);
    });
    if (!candidate) return -1;
    stages_.push_back({problem.graph, std::move(*candidate)});
  } catch (const Infeasible&) {
    problem.least = INFINITY;  // at any cutoff
    return -1;
  } catch (const Overflow&) {
    return -1;
  }
  owners_.push_back(&problem);
  return stages_.size() - 1;
}

// Exact if it is under the cutoff, and otherwise at least that.
double Search::score(Problem& problem, double cutoff) {
  if (problem.stage < 0 && kSameCutoff * problem.least < cutoff) {
    const long before = effort_.schedules;
    problem.stage = plan(problem, problem.constraints, cutoff);
    problem.tried = true;
    problem.schedules = effort_.schedules - before;
    if (problem.stage < 0) problem.least = std::max(problem.least, cutoff);
  }
  return problem.stage < 0 ? std::max(problem.least, cutoff) : stages_[problem.stage].candidate.score();
}

// The stage for the whole scope that starts at a root, or -1.
int Search::stage_by_hand(int begin) {
  const int scope = (*roots_)[begin].scope;
  if (scope == kNoScope || !scoped_.composites[scope].program) return -1;
  ByHand& known = by_hand_.try_emplace(scope, first_constraints()).first->second;
  if (known.stage) return *known.stage;
  Piece piece = roots_->piece(begin, roots_->end_of_scope(begin));
  const TBGraph program = rebound(scoped_.composites[scope], *roots_, piece);
  Candidate candidate{program.buffers, {size_as_written(program, known.constraints)}, {kByHand}};
  stages_.push_back({std::move(piece.graph), std::move(candidate), true});
  owners_.push_back(nullptr);
  return known.stage.emplace(stages_.size() - 1);
}

// Plans the stages too. Nothing, if one fits no launch.
std::optional<Search::Cuts> Search::unfused_cuts(int first, int last) {
  Cuts cuts;
  for (int begin = first, end = first + 1; end <= last; ++end) {
    const FusionRoot& root = (*roots_)[end - 1];
    if (root.optional && root.outputs.empty()) continue;
    Problem& piece = problem(begin, end);
    Constraints constraints = first_constraints();
    constraints.as_written = true;
    constraints.limits.shared_bytes = piece.constraints.limits.shared_bytes;
    if (piece.written < 0) piece.written = plan(piece, constraints, INFINITY);
    if (piece.written < 0) return {};
    cuts.push_back(begin = end);
  }
  return cuts;
}

std::optional<Search::Cuts> Search::unfused_cuts() {
  return in_each_scope([&](int first, int last) { return unfused_cuts(first, last); });
}

// The best cuts of the roots in [first, last). Inside, roots are counted from `first`.
std::optional<Search::Cuts> Search::best_cuts(int first, int last, double to_beat) {
  const int count = last - first;
  std::vector<double> best(count + 1, INFINITY);  // for all the roots before each
  std::vector<int> start(count + 1);
  std::vector<char> shares_a_pass(count + 1);  // the last stage of that best
  best[0] = 0;
  // A small graph often runs best as one stage, and then its time rules out most of the other pieces.
  const bool may_be_whole = count <= kMostWhole && options_.prune && !effort_.spent() &&
                            !roots_->spans_stored(first, last) && room_for_scratch(first, last) >= 0;
  Problem* const all = may_be_whole ? &problem(first, last) : nullptr;
  const bool small = all && (count <= kWindow || all->chain == 0) && all->graph.nodes().size() <= kMostJoined;
  const bool is_likely = small && recomputed_.empty() && !std::isfinite(to_beat);
  const auto first_score = is_likely ? score_if_quick(*all, room_for_scratch(first, last)) : std::nullopt;
  best[count] = first_score.value_or(INFINITY);
  const double whole = std::min(best[count], to_beat);
  const double launch = least_score(device_);
  const double ample_work = options_.prune ? kAmpleWork + kWorkPerRoot * roots_->size() : INFINITY;
  // A pass is costly to plan, and gains by earlier roots only if that spares all of their launch.
  const auto splits_a_stage_before_a_pass = [&](int begin, int end) {
    int cut = begin;
    while (cut < end && !(*roots_)[first + cut].recomputes) ++cut;
    if (cut == end || !std::isfinite(best[cut])) return false;
    while (cut > begin) cut = start[cut];
    return cut < begin;
  };
  for (int end = 1; end <= count; ++end) {
    // However the later roots are cut, they move at least what they would as one piece.
    const double allowed =
        all && std::isfinite(whole) && end < count ? whole - problem(first + end, last).roofline : whole;
    // A whole pass is tried however its parts did, and so is one more root for a shared pass's second launch.
    const int pass = (*roots_)[first + end - 1].first_of_pass - first;
    const int extended = shares_a_pass[end - 1] ? start[end - 1] : -1;
    for (int begin = end - 1, misses = 0; begin >= std::max(0, end - kWindow); --begin) {
      if (misses >= kMostMisses && begin != pass && begin != extended) continue;
      if (roots_->spans_stored(first + begin, first + end)) break;
      const double room = room_for_scratch(first + begin, first + end);
      if (!(best[begin] < allowed) || room < 0 || !roots_->respects_passes(first + begin, first + end))
        continue;
      if (options_.prune && splits_a_stage_before_a_pass(begin, end)) continue;
      Problem& piece = problem(first + begin, first + end);
      if (options_.prune && piece.chain > kLongestChain) break;
      if (end - begin > 1 && piece.graph.nodes().size() > kMostJoined) break;
      const bool has_a_way = std::isfinite(std::min(best[end], whole));
      if (has_a_way && effort_.spent() && piece.stage < 0) continue;
      if (has_a_way && !piece.tried && !is_affordable(begin, end, effort_.work / ample_work)) continue;
      const double rival = best[end] - best[begin];
      const double far = options_.prune ? std::max(rival, launch) + kFarWorse * launch : INFINITY;
      const Attempt attempt{.score = score_within(piece, room, std::min(far, allowed - best[begin])),
                            .rival = rival,
                            .far = far};
      if (attempt.is_promising(piece.chain)) misses = 0;
      if (attempt.is_far_worse(piece.roofline, launch) || attempt.is_costly_loss(piece.schedules)) ++misses;
      if (within(piece, room).stage < 0 || !(attempt.score < rival)) continue;
      best[end] = best[begin] + attempt.score;
      start[end] = begin;
      shares_a_pass[end] =
          std::ranges::count(stages_[within(piece, room).stage].candidate.rewrites, kSharePass) > 0;
    }
  }
  // As one stage, several passes can only spare launches.
  const bool may_gain =
      recomputed_.empty() || !std::isfinite(best[count]) || best[count] < kFewLaunches * launch;
  if (small && !first_score && may_gain && !(effort_.spent() && std::isfinite(best[count]))) {
    const double room = room_for_scratch(first, last);
    if (score_within(*all, room, std::min(best[count], whole)) < best[count] && within(*all, room).stage >= 0)
      return Cuts{last};
  }
  if (!std::isfinite(best[count])) return {};
  Cuts cuts;
  for (int end = count; end > 0; end = start[end]) cuts.push_back(first + end);
  std::ranges::reverse(cuts);
  return cuts;
}

std::optional<Search::Cuts> Search::in_each_scope(
    const std::function<std::optional<Cuts>(int first, int last)>& cut) {
  Cuts cuts;
  for (int first = 0; first < roots_->size(); first = cuts.back()) {
    const int last = roots_->end_of_scope(first);
    const auto own = stage_by_hand(first) < 0 ? cut(first, last) : Cuts{last};
    if (!own) return {};
    cuts.insert(cuts.end(), own->begin(), own->end());
  }
  return cuts;
}

int Search::stage_of(int begin, int end, int Problem::* stage) {
  if (const int id = stage_by_hand(begin); id >= 0) return id;
  const double room = stage == &Problem::written ? INFINITY : room_for_scratch(begin, end);
  return within(problem(begin, end), room).*stage;
}

Plan Search::plan_of(const Cuts& cuts, int Problem::* stage) {
  std::vector<ChosenPiece> pieces;
  int begin = 0;
  for (int end : cuts) {
    const int id = stage_of(begin, end, stage);
    if (!kinds_recomputed(*roots_, begin, end).empty()) stages_[id].candidate.note(kRecompute);
    pieces.push_back({roots_->piece(begin, end), (*roots_)[begin].scope, id, &stages_[id].candidate.buffers});
    begin = end;
  }
  return assemble(scoped_, *roots_, pieces);
}

void Search::find_roots() {
  std::vector<const Recomputable*> recomputed;
  for (const Recomputable& each : recomputable_) {
    if (recomputed_.contains(each.kind)) recomputed.push_back(&each);
  }
  roots_ = std::make_unique<FusionRoots>(scoped_, most_inlined_, recomputed);
  by_key_.clear();
}

void Search::recompute(const Kinds& kinds) {
  if (std::exchange(recomputed_, kinds) != kinds) find_roots();
}

// A chain of views can need exponentially many terms, so that some root fits no launch.
bool Search::inline_less() {
  if (most_inlined_ == 0) return false;
  most_inlined_ /= 8;
  find_roots();
  return true;
}

std::optional<Partition> Search::partition(const Kinds& recomputed, double to_beat) {
  recompute(recomputed);
  const auto cuts = in_each_scope([&](int first, int last) { return best_cuts(first, last, to_beat); });
  if (!cuts) return {};
  Partition found{recomputed, *cuts};
  int begin = 0;
  for (int end : *cuts) {
    const double score = stages_[stage_of(begin, end, &Problem::stage)].candidate.score();
    found.score += score;
    for (std::size_t kind : kinds_recomputed(*roots_, begin, end)) found.score_by_kind[kind] += score;
    begin = end;
  }
  return found;
}

std::optional<Plan> Search::best() {
  const Effort::Running running(effort_);
  const bool limits_workspace = std::isfinite(most_workspace_);
  const Partitioner partitioner{
      .best = std::bind_front(&Search::partition, this), .is_worth_storing = [&](double bytes, double score) {
        return !effort_.spent() && !(options_.prune && least_score(device_, bytes) > score);
      }};
  do {
    if (const auto chosen = choose_recomputed(recomputable_, limits_workspace, partitioner)) {
      recompute(chosen->recomputed);
      return plan_of(cuts_ = chosen->cuts, &Problem::stage);
    }
    if (limits_workspace && unfused_cuts()) break;  // the limit is why
  } while (inline_less());
  return {};
}

std::optional<Plan> Search::counterpart(int id) {
  if (cuts_.empty() || !owners_.at(id) || owners_[id]->stage != id) return {};
  const Effort::Running running(effort_);
  Problem& problem = *owners_[id];
  std::set<Mma> others;
  for (const MmaInstruction& instruction : device_.architecture->mmas) others.insert(instruction.kind);
  others.erase(mma_of(stages_[id]));
  int other = -1;
  for (Mma kind : others) {
    Constraints constraints = problem.constraints;
    constraints.limits.mma = kind;
    if (std::isfinite(most_workspace_))
      constraints.limits.scratch_bytes = stages_[id].candidate.scratch_bytes;
    const int found = plan(problem, constraints, other < 0 ? INFINITY : stages_[other].candidate.score());
    if (found >= 0 && mma_of(stages_[found]) == kind) other = found;
  }
  if (other < 0) return {};
  problem.stage = other;
  const Plan changed = plan_of(cuts_, &Problem::stage);
  problem.stage = id;
  return changed;
}

Plan Search::unfused() {
  Effort::Running running(effort_);
  const Kinds of_the_best = recomputed_;
  recompute({});
  do {
    if (const auto cuts = unfused_cuts()) {
      const Plan plan = plan_of(*cuts, &Problem::written);
      recompute(of_the_best);
      return plan;
    }
  } while (inline_less());
  fail("an operator of this program fits no kernel: it has over ", kMostAxes, " axes or too many blocks");
}

std::vector<int> Search::neighbours(int id) {
  require(id >= 0 && id < int(stages_.size()), "there is no stage ", id);
  const Effort::Running running(effort_);
  std::vector<int> found;
  if (stages_[id].by_hand) return found;
  for (size_t at = 0; at < stages_[id].candidate.launches.size(); ++at) {
    for (Launch& launch : stages_[id].candidate.launches[at].neighbours())
      found.push_back(with_launch(id, at, std::move(launch)));
  }
  return found;
}

int Search::resized(int id, int at, const FixedSizes& fixed) {
  require(id >= 0 && id < int(stages_.size()) && !stages_[id].by_hand, "the search made no stage ", id);
  const Effort::Running running(effort_);
  auto launch = stages_[id].candidate.launches.at(at).resized(fixed);
  return launch ? with_launch(id, at, std::move(*launch)) : -1;
}

// A copy of a stage, with one of its launches replaced.
int Search::with_launch(int id, int at, Launch launch) {
  owners_.push_back(owners_[id]);
  Candidate& candidate = stages_.emplace_back(stages_[id]).candidate;
  candidate.launches[at] = std::move(launch);
  candidate.settle_buffers();
  return stages_.size() - 1;
}

void Search::reject(int id, Reason reason, double excess) {
  require(id >= 0 && id < int(stages_.size()), "there is no stage ", id);
  cuts_.clear();
  const Stage& stage = stages_[id];
  if (stage.by_hand) return reject_by_hand(id, reason, excess);
  Constraints& constraints = owners_[id]->constraints;
  ResourceLimits& limits = constraints.limits;
  const double registers = most_of(stage, &Launch::registers);
  if (reason == Reason::algebra) {
    constraints.banned.insert(stage.candidate.algebra);
  } else if (reason == Reason::shared_memory && most_of(stage, &Launch::shared_bytes) > 0) {
    cut_shared_memory(limits, stage, excess);
    if (owners_[id]->written == id) owners_[id]->written = -1;
  } else if (reason == Reason::registers && registers > kFewestRegisters) {
    limits.registers = std::min(limits.registers, kRegisterStep * registers);
  } else if (mma_of(stage) != Mma::mma_sync && !limits.mma) {
    limits.mma = Mma::mma_sync;  // which asks the least of a schedule
  } else {
    for (const Launch& launch : stage.candidate.launches) constraints.banned.insert(launch.schedule);
  }
  owners_[id]->stage = -1;
}

// Its tiles are the user's, so only a shallower pipeline can mend it.
void Search::reject_by_hand(int id, Reason reason, double excess) {
  const Stage& stage = stages_[id];
  const bool can_shrink =
      reason == Reason::shared_memory && stage.candidate.launches[0].programs[0].stages > 1;
  for (auto& [scope, known] : by_hand_) {
    if (known.stage != id) continue;
    known.stage = can_shrink ? std::nullopt : std::optional(-1);
    if (can_shrink) cut_shared_memory(known.constraints.limits, stage, excess);
  }
}

}  // namespace pysuper
