// mbarrier. Its state is kept beside shared memory; its eight bytes there only carry the race checks.
#include "sim/ops/mbarrier.h"

#include "sim/ops/opcodes.h"
#include "sim/ops/reduction.h"

namespace pysuper::sim {
namespace {

constexpr u32 kMbarrierBytes = 8, kLargestCount = (1 << 20) - 1;

enum Variant : u8 { kExpectsBytes = 1, kDrops = 2, kIncrements = 4 };

// Calls `visit(at, lanes)` for each mbarrier that the active lanes name.
template <class Visit>
void by_barrier(Warp& warp, const Instruction& m, Mask active, Visit visit) {
  const Row& bases = warp.registers[m.in[0]];
  while (active) {
    const u32 first = first_lane(active);
    Mask same = 0;
    for (u32 lane = 0; lane < kLanes; ++lane) same |= kLaneBits[lane] & -u32{bases[lane] == bases[first]};
    visit(MbarrierAt(warp, m, first, shared_address(warp, m, first)), same & active);
    active &= ~same;
  }
}

void run_init(Warp& warp, const Instruction& m, Mask active) {
  const Access access(warp, m, {.writes = true});
  for (u32 lane : LanesOf{active}) {
    const u64 address = shared_address(warp, m, lane), count = warp.registers[m.in[2]][lane];
    access.check_alignment(lane, address, kMbarrierBytes);
    if (count == 0 || count > kLargestCount)
      warp.fault(Defect::none, m, lane, {"an mbarrier cannot count ", count});
    const auto [block, offset] = locate_shared(access, lane, address);
    block.shared.write(access, lane, offset, kMbarrierBytes, reinterpret_cast<const u8*>(&count));
    Mbarrier& barrier = block.mbarriers[offset];
    barrier = {.copies = barrier.copies ? barrier.copies : warp.cluster.new_agent(),
               .time = barrier.time,
               .valid = true,
               .expected = s64(count),
               .pending = s64(count)};
  }
}

void run_invalidate(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const auto [block, offset] =
        locate_shared(Access(warp, m, {.writes = true}), lane, shared_address(warp, m, lane));
    if (const auto found = block.mbarriers.find(offset); found != block.mbarriers.end())
      found->second.valid = false;
  }
}

void run_arrive(Warp& warp, const Instruction& m, Mask active) {
  Row phases{}, pending{};
  by_barrier(warp, m, active, [&](MbarrierAt at, Mask lanes) {
    Mbarrier& barrier = *at.barrier;
    barrier.open.add(warp, lanes);
    for (u32 lane : LanesOf{lanes}) {
      u32 count = warp.registers[m.in[2]][lane];
      if (m.variant & kExpectsBytes) barrier.bytes += std::exchange(count, 1);
      if (m.variant & kDrops) barrier.expected -= count;
      phases[lane] = barrier.phase;
      pending[lane] = barrier.pending;
      at.count_arrival(warp, m, lane, count);
    }
  });
  warp.registers.write(m.out[0], phases, active);
  warp.registers.write(m.out[1], pending, active);
}

void run_arrive_after_copies(Warp& warp, const Instruction& m, Mask active) {
  AsyncGroups& copies = warp.knowledge.copies;
  by_barrier(warp, m, active, [&](MbarrierAt at, Mask lanes) {
    Handover& open = at.barrier->open;
    open.clock.seen.raise(warp.knowledge.group() + 1, broadcast(copies.time), lanes);
    open.round_trips = std::max(open.round_trips, copies.ready);
    if (m.variant & kIncrements) return;
    for (u32 lane : LanesOf{lanes}) at.count_arrival(warp, m, lane, 1);
  });
  ++copies.time;
}

void run_change_bytes(Warp& warp, const Instruction& m, Mask active) {
  by_barrier(warp, m, active, [&](MbarrierAt at, Mask lanes) {
    for (u32 lane : LanesOf{lanes}) {
      const s64 bytes = warp.registers[m.in[2]][lane];
      at.barrier->bytes += m.variant & kExpectsBytes ? bytes : -bytes;
      at.try_to_complete(warp.cluster);
    }
  });
}

// Sleeps rather than fail, so that a loop around it counts once. It fails only when nothing else can run.
void run_wait(Warp& warp, const Instruction& m, Mask active) {
  Row passed{};
  by_barrier(warp, m, active, [&](MbarrierAt at, Mask lanes) {
    const Row& awaited = warp.registers[m.in[2]];
    Row differs;
    for (u32 lane = 0; lane < kLanes; ++lane) differs[lane] = (at.barrier->phase ^ awaited[lane]) & 1;
    blend(passed, differs, lanes);
    if (const Mask through = nonzero_lanes(differs) & lanes) {
      at.barrier->completed.give(warp, through);
      warp.cluster.note_waited(at.barrier->completed.clock.seen);
    }
  });
  if (active & ~nonzero_lanes(passed) & ~warp.timed_out) return warp.retry_later();
  warp.timed_out &= ~active;
  warp.registers.write(m.out[0], passed, active);
}

// st.async and red.async. The inputs are the address, the mbarrier and the data.
void run_store_and_complete(Warp& warp, const Instruction& m, Mask active) {
  Payload operands, before;
  gather(warp.registers, m.in.subspan(4), m.type, operands);
  for (u32 lane : LanesOf{active}) {
    MbarrierAt at(warp, m, lane, shared_address(warp, m, lane, 2, 1));
    const Access access =
        at.access(warp, m, {.writes = true, .strong = m.mode != kExchange, .asynchronous = true});
    update(access, Space::shared, addresses_of(warp, m, Space::shared), only(lane), m.size, before,
           [&](u32, u8* value, Bytes undefined) {
             reduce(Reduction(m.mode), m.type, value, operands.bytes[lane], m.size);
             return (m.mode == kExchange ? 0 : undefined) | operands.undefined_in(lane);
           });
    at.complete_bytes(warp, m.size);
  }
}

void decode_store_and_complete(Decoder& d) {
  Instruction& m = d.instruction;
  m.space = d.take_space();
  d.take_order(Order::weak);
  d.take_one({"mbarrier::complete_tx::bytes"});
  const u32 count = d.take_vector();
  m.type = d.take_type();
  m.size = count * m.type.bytes();
  m.mode = d.name() == "red.async" ? take_reduction(d, m.type) : kExchange;
  d.require(m.type.width >= 32 && m.size <= kWidestAccess);
  d.read_address(d.next());
  const auto values = d.next_vector(count);
  d.read_address(d.next());
  for (const Operand& each : values) d.read(each, m.type);
  m.effect = run_store_and_complete;
}

// Takes the modifiers that all forms share, and the address.
void read_barrier(Decoder& d) {
  d.instruction.space = d.take_space();
  d.take_order(Order::acq_rel);
  d.take_one({"b64"});
  d.read_address(d.next());
}

void decode_init(Decoder& d) {
  read_barrier(d);
  d.read_strictly(kB32);
  d.instruction.effect = run_init;
}

void decode_invalidate(Decoder& d) {
  read_barrier(d);
  d.instruction.effect = run_invalidate;
}

void decode_arrive(Decoder& d) {
  d.take("noComplete");
  d.instruction.variant =
      (d.take("expect_tx") ? kExpectsBytes : 0) | (d.name().ends_with("drop") ? kDrops : 0);
  d.write(kB64);
  read_barrier(d);
  d.has_operand() ? d.read_strictly(kB32) : d.read_constant(1);
  d.instruction.effect = run_arrive;
}

void decode_arrive_after_copies(Decoder& d) {
  if (!d.take("noinc")) d.instruction.variant = kIncrements;
  read_barrier(d);
  d.instruction.effect = run_arrive_after_copies;
}

void decode_change_bytes(Decoder& d) {
  if (d.name().ends_with("expect_tx")) d.instruction.variant = kExpectsBytes;
  read_barrier(d);
  d.read_strictly(kB32);
  d.instruction.effect = run_change_bytes;
}

// The low half of a state is its phase, so both forms compare a parity.
void decode_wait(Decoder& d) {
  d.take("parity");
  d.write(kPred);
  read_barrier(d);
  d.read_strictly(kB32);
  if (d.has_operand()) d.next();  // how long to wait
  d.instruction.effect = run_wait;
}

void decode_pending_count(Decoder& d) {
  d.take_one({"b64"});
  d.write(kB32);
  d.read(kB64);
  d.instruction.compute = [](const Instruction& m, Row* rows) { rows[m.out[0]] = rows[m.in[1]]; };
}

constexpr Opcode kOpcodes[] = {
    {"mbarrier.init", decode_init},
    {"mbarrier.inval", decode_invalidate},
    {"mbarrier.arrive", decode_arrive},
    {"mbarrier.arrive_drop", decode_arrive},
    {"mbarrier.expect_tx", decode_change_bytes},
    {"mbarrier.complete_tx", decode_change_bytes},
    {"mbarrier.test_wait", decode_wait},
    {"mbarrier.try_wait", decode_wait},
    {"mbarrier.pending_count", decode_pending_count},
    {"st.async", decode_store_and_complete},
    {"red.async", decode_store_and_complete},
    {"cp.async.mbarrier.arrive", decode_arrive_after_copies},
};

}  // namespace

MbarrierAt::MbarrierAt(Warp& warp, const Instruction& instruction, u32 lane, u64 address) {
  const Access access(warp, instruction, {.strong = true});
  access.check_alignment(lane, address, kMbarrierBytes);
  const SharedPlace place = locate_shared(access, lane, address);
  block = &place.block;
  block->shared.read(access, only(lane), place.offset, kMbarrierBytes);
  const auto found = block->mbarriers.find(place.offset);
  if (found == block->mbarriers.end() || !found->second.valid) {
    access.fault(Defect::uninitialized, lane, address, {"finds no initialized mbarrier"});
  }
  barrier = &found->second;
}

void MbarrierAt::count_arrival(Warp& warp, const Instruction& m, u32 lane, u32 count) {
  if (count > barrier->pending) {
    warp.fault(Defect::deadlock, m, lane, {"more threads arrive than the mbarrier's phase expects"});
  }
  barrier->pending -= count;
  try_to_complete(warp.cluster);
}

void MbarrierAt::complete_bytes(Warp& warp, u32 bytes) {
  barrier->open.round_trips = std::max(barrier->open.round_trips, warp.round_trips + 1);
  barrier->bytes -= bytes;
  try_to_complete(warp.cluster);
}

void MbarrierAt::try_to_complete(Cluster& cluster) {
  if (barrier->pending || barrier->bytes) return;
  barrier->open.clock.seen.raise(barrier->copies, barrier->time++);
  barrier->completed = barrier->open;
  barrier->pending = barrier->expected;
  ++barrier->phase;
  cluster.note_progress();
  for (Warp& warp : block->warps) warp.wake(false);
}

Opcodes mbarrier_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
