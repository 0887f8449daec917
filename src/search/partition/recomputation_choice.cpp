#include "search/partition/recomputation_choice.h"

#include <cmath>

namespace pysuper {

std::optional<Partition> choose_recomputed(const std::vector<Recomputable>& recomputable,
                                           bool limits_workspace, const Partitioner& partitioner) {
  Kinds cheap, all;
  std::map<std::size_t, double> bytes;  // to write each kind and read it once
  for (const Recomputable& each : recomputable) {
    if (each.is_cheap) cheap.insert(each.kind);
    if (each.is_cheap || limits_workspace) all.insert(each.kind);
    bytes[each.kind] += 2 * each.bytes;
  }
  std::optional<Partition> best = partitioner.best(cheap, INFINITY);
  if (!best && all != cheap) best = partitioner.best(all, INFINITY);
  if (!best) return all.empty() ? best : partitioner.best({}, INFINITY);
  for (std::size_t kind : Kinds(best->recomputed)) {
    if (!partitioner.is_worth_storing(bytes[kind], best->score_by_kind[kind])) continue;
    Kinds fewer = best->recomputed;
    fewer.erase(kind);
    if (auto other = partitioner.best(fewer, best->score); other && other->score < best->score)
      best = std::move(other);
  }
  return best;
}

}  // namespace pysuper
