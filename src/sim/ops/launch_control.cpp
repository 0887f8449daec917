// Cluster launch control, with which a cluster takes over the work of one that has not started.
// A request may always fail, and here it always does: every cluster of the grid runs by itself.
#include "sim/ops/mbarrier.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

// The inputs are the place for the response, and the mbarrier. `mode` multicasts.
void run_try_cancel(Warp& warp, const Instruction& m, Mask active) {
  constexpr u8 kFailure[kWidestAccess] = {};
  for (u32 lane : LanesOf{active}) {
    const u64 response = shared_address(warp, m, lane), barrier = shared_address(warp, m, lane, 2, 1);
    for (u32 rank : LanesOf{m.mode ? Mask(low_bits(warp.cluster.blocks.size())) : only(warp.block.rank)}) {
      MbarrierAt at(warp, m, lane, in_block(barrier, rank));
      const Access access = at.access(warp, m, {.writes = true, .asynchronous = true, .proxied = true});
      access.check_alignment(lane, response, sizeof kFailure);
      at.block->shared.write(access, lane, response & low_bits(kRankShift), sizeof kFailure, kFailure);
      at.complete_bytes(warp, sizeof kFailure);
    }
  }
}

void decode_try_cancel(Decoder& d) {
  for (const char* modifier : {"async", "mbarrier::complete_tx::bytes", "b128"}) d.take_one({modifier});
  d.instruction.space = d.take_space();
  d.instruction.mode = d.take("multicast::cluster::all");
  d.read_address(d.next());
  d.read_address(d.next());
  d.instruction.effect = run_try_cancel;
}

// A failed request names no cluster, so with `mode` the results are undefined.
void run_query(Warp& warp, const Instruction& m, Mask active) {
  for (RowId row : m.out) warp.registers.write(row, Row{}, active, m.mode ? active : warp.spoiled);
}

void decode_query(Decoder& d) {
  d.instruction.mode = d.take_one(
      {"is_canceled", "get_first_ctaid", "get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  const Type type = d.take_type();
  for (const Operand& each : d.next_vector(d.take_vector())) d.write(each, type);
  d.read(d.take_type());
  d.instruction.effect = run_query;
}

constexpr Opcode kOpcodes[] = {
    {"clusterlaunchcontrol.try_cancel", decode_try_cancel},
    {"clusterlaunchcontrol.query_cancel", decode_query},
};

}  // namespace

Opcodes launch_control_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
