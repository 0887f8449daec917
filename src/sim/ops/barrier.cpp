// The barriers of a warp, a block and a cluster, and fences.
#include "sim/cluster.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

enum Arrival : u8 { kWaits, kPasses, kVotes };

void run_barrier(Warp& warp, const Instruction& m, Mask active) {
  const u32 lane = first_lane(active);
  const u32 id = warp.registers[m.in[0]][lane], threads = warp.registers[m.in[1]][lane];
  if (id >= kNamedBarriers) warp.fault(Defect::out_of_bounds, m, lane, {"there is no barrier ", id});
  if (threads % kLanes)
    warp.fault(Defect::none, m, lane, {"a barrier counts whole warps, not ", threads, " threads"});
  NamedBarrier& barrier = warp.block.barriers[id];
  barrier.handover.add(warp, active);
  barrier.expected = std::max(barrier.expected, threads / kLanes);
  ++barrier.arrived;
  if (m.mode == kVotes) {
    barrier.votes.voters += std::popcount(active);
    barrier.votes.ayes += std::popcount(nonzero_lanes(warp.registers[m.in[2]]) & active);
  }
  if (m.mode != kPasses) {
    barrier.waiting.push_back(&warp);
    warp.suspended_at = &m;
  }
  warp.block.try_to_complete(barrier);
}

void run_read_votes(Warp& warp, const Instruction& m, Mask active) {
  const u32 answers[] = {warp.votes.ayes, warp.votes.ayes == warp.votes.voters, warp.votes.ayes != 0};
  warp.registers.write(m.out[0], broadcast(answers[m.mode]), active);
}

void decode_barrier(Decoder& d) {
  d.take("cta");
  d.take("aligned");
  const bool votes = (d.instruction.mode = d.take_one({"sync", "arrive", "red"})) == kVotes;
  const Operand* result = votes ? &d.next() : nullptr;
  d.read_strictly(kB32);
  d.operands_left() > votes ? d.read_strictly(kB32) : d.read_constant(0);
  if (votes) d.read_strictly(kPred);
  d.needs_whole_warp();
  d.instruction.effect = run_barrier;
  if (!votes) return;
  d.then();
  d.instruction.mode = d.take_one({"popc", "and", "or"});
  d.take_type();
  d.write(*result, kB32);
  d.instruction.effect = run_read_votes;
}

void run_warp_barrier(Warp& warp, const Instruction& m, Mask active) {
  while (active) {
    const u32 lane = first_lane(active);
    const Mask peers = (warp.registers[m.in[0]][lane] & active) | only(lane);
    warp.knowledge.synchronize_lanes(peers);
    active &= ~peers;
  }
}

void decode_warp_barrier(Decoder& d) {
  d.read_members();
  d.instruction.effect = run_warp_barrier;
}

void run_cluster_arrive(Warp& warp, const Instruction& m, Mask active) {
  if (!warp.cluster.completed_phase(warp)) {
    warp.fault(Defect::deadlock, m, first_lane(active), {"it arrives twice without waiting"});
  }
  warp.cluster.arrive(warp);
}

void run_cluster_wait(Warp& warp, const Instruction&, Mask active) {
  const Handover* completed = warp.cluster.completed_phase(warp);
  completed ? completed->give(warp, active) : warp.retry_later();
}

void decode_cluster_barrier(Decoder& d) {
  d.take("aligned");
  d.take_order(Order::acq_rel);
  const bool waits = d.take_one({"arrive", "wait"});
  if (!waits) d.needs_whole_warp();
  d.instruction.effect = waits ? run_cluster_wait : run_cluster_arrive;
}

void decode_fence(Decoder& d) {
  if (d.name() == "membar") {
    d.instruction.device_scope = d.take_one({"cta", "gl", "sys"});
  } else {
    d.take("sc");
    if (!d.take_prefixed("sync_restrict").empty()) d.take_space();
    d.take_order(Order::acq_rel);
  }
  d.instruction.effect = [](Warp& warp, const Instruction& m, Mask active) {
    warp.knowledge.fence(active, m.device_scope);
  };
}

void decode_proxy_fence(Decoder& d) {
  const bool is_async = d.take("async") || !d.take_prefixed("async::").empty();
  // The other proxies read nothing that the executor caches.
  const bool covers_shared = is_async && d.take_space() != Space::global;
  d.ignore_rest();
  if (covers_shared) {
    d.instruction.effect = [](Warp& warp, const Instruction&, Mask active) {
      warp.knowledge.fence_proxy(active);
    };
  }
}

constexpr Opcode kOpcodes[] = {
    {"bar", decode_barrier},
    {"barrier", decode_barrier},
    {"bar.warp.sync", decode_warp_barrier},
    {"barrier.cluster", decode_cluster_barrier},
    {"membar", decode_fence},
    {"fence", decode_fence},
    {"fence.proxy", decode_proxy_fence},
    {"membar.proxy", decode_proxy_fence},
    {"fence.mbarrier_init", [](Decoder& d) { d.ignore_rest(); }},  // the barrier after it orders the init
};

}  // namespace

Opcodes barrier_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
