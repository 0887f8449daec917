// Instructions that pass values between the threads of a warp. None of them orders memory.
#include "sim/ops/opcodes.h"
#include "sim/ops/reduction.h"
#include "sim/warp.h"

namespace pysuper::sim {
namespace {

enum Shuffle : u8 { kUp, kDown, kButterfly, kIndex };

// The lane that each reads, and whether that was in range.
PYSUPER_VECTORIZED std::pair<Row, Row> shuffle_sources(u8 mode, const Row& operands, const Row& bounds) {
  Row sources, in_range;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const s32 self = lane, operand = operands[lane] % kLanes, segment = (bounds[lane] >> 8) % kLanes;
    const s32 first = self & segment, last = first | (bounds[lane] % kLanes & ~segment);
    const s32 source =
        choose(mode == kUp, self - operand,
               choose(mode == kDown, self + operand,
                      choose(mode == kButterfly, self ^ operand, first | (operand & ~segment))));
    in_range[lane] = choose(mode == kUp, source >= last, source <= last);
    sources[lane] = choose(in_range[lane], source, lane);
  }
  return {sources, in_range};
}

Row permuted(const Row& values, const Row& sources) {
  Row result;
  for (u32 lane = 0; lane < kLanes; ++lane) result[lane] = values[sources[lane]];
  return result;
}

void run_shuffle(Warp& warp, const Instruction& m, Mask active) {
  Registers& registers = warp.registers;
  const auto [sources, in_range] = shuffle_sources(m.mode, registers[m.in[1]], registers[m.in[2]]);
  const Row result = permuted(registers[m.in[0]], sources);
  if (active == kAllLanes && !warp.spoiled) {
    registers.write(m.out[0], result, active);
  } else {
    Row undefined = registers.undefined_bits(m.in[0]);
    blend(undefined, broadcast(~0u), ~active);
    registers.write(m.out[0], result, active, permuted(undefined, sources));
  }
  if (m.out.size() > 1) registers.write(m.out[1], in_range, active);
}

void decode_shuffle(Decoder& d) {
  d.instruction.mode = d.take_one({"up", "down", "bfly", "idx"});
  d.take_one({"b32"});
  d.write_with_predicate(kB32);
  d.read(kB32);
  d.read_strictly(kB32);
  d.read_strictly(kB32);
  d.read_members();
  d.instruction.effect = run_shuffle;
}

// Writes `result(lane, peers)` to an output. It is undefined where an input of any peer is.
template <class Result>
void write_collective(Warp& warp, const Instruction& m, Mask active, u32 output, Result result) {
  const Row& members = warp.registers[m.in.back()];
  Row results{};
  Mask undefined = 0;
  for (u32 lane : LanesOf{active}) {
    const Mask peers = (members[lane] & active) | only(lane);
    results[lane] = result(lane, peers);
    undefined |= peers & warp.spoiled ? only(lane) : 0;
  }
  warp.registers.write(m.out[output], results, active, undefined);
}

void run_vote(Warp& warp, const Instruction& m, Mask active) {
  const Mask ayes = nonzero_lanes(warp.registers[m.in[0]]);
  write_collective(warp, m, active, 0, [&](u32, Mask peers) {
    const bool all = !(peers & ~ayes), any = peers & ayes;
    const u32 answers[] = {all, any, all || !any, peers & ayes};
    return answers[m.mode];
  });
}

void decode_vote(Decoder& d) {
  d.instruction.mode = d.take_one({"all", "any", "uni", "ballot"});
  d.take_type();
  d.write(kB32);
  d.read(kPred);
  d.read_members();
  d.instruction.effect = run_vote;
}

void run_match(Warp& warp, const Instruction& m, Mask active) {
  const Row low = warp.registers[m.in[0]], high = warp.registers[m.in[m.in.size() - 2]];
  const auto equal_to = [&](u32 lane, Mask peers) {
    Mask equal = 0;
    for (u32 peer : LanesOf{peers}) equal |= Mask{low[peer] == low[lane] && high[peer] == high[lane]} << peer;
    return m.mode && equal != peers ? 0 : equal;
  };
  if (m.out.size() > 1)
    write_collective(warp, m, active, 1, [&](u32 lane, Mask peers) { return equal_to(lane, peers) != 0; });
  write_collective(warp, m, active, 0, equal_to);
}

void decode_match(Decoder& d) {
  d.take_one({"sync"});
  d.instruction.mode = d.take_one({"any", "all"});
  d.write_with_predicate(kB32);
  d.read(d.take_type());
  d.read_members();
  d.instruction.effect = run_match;
}

void run_reduce(Warp& warp, const Instruction& m, Mask active) {
  const Row& values = warp.registers[m.in[0]];
  Mask reduced = 0;
  u32 result = 0;
  write_collective(warp, m, active, 0, [&](u32, Mask peers) {
    if (std::exchange(reduced, peers) == peers) return result;
    result = values[first_lane(peers)];
    if (m.type.is_float()) result = reduce_word(m, result, result);
    for (u32 peer : LanesOf{peers & (peers - 1)}) result = reduce_word(m, result, values[peer]);
    return result;
  });
}

void decode_reduce(Decoder& d) {
  const Type type = d.take_type();
  take_word_reduction(d, type);
  d.write(type);
  d.read(type);
  d.read_members();
  d.instruction.effect = run_reduce;
}

void decode_elect(Decoder& d) {
  d.write_with_predicate(kB32);
  d.require(d.out.size() == 2, "it lacks its predicate");
  d.read_members();
  d.instruction.effect = [](Warp& warp, const Instruction& m, Mask active) {
    write_collective(warp, m, active, 1, [](u32 lane, Mask peers) { return lane == first_lane(peers); });
    write_collective(warp, m, active, 0, [](u32, Mask peers) { return first_lane(peers); });
  };
}

void decode_active_mask(Decoder& d) {
  d.take_one({"b32"});
  d.write(kB32);
  d.instruction.effect = [](Warp& warp, const Instruction& m, Mask active) {
    warp.registers.write(m.out[0], broadcast(active), active);
  };
}

constexpr Opcode kOpcodes[] = {
    {"shfl.sync", decode_shuffle}, {"vote.sync", decode_vote},   {"match", decode_match},
    {"redux.sync", decode_reduce}, {"elect.sync", decode_elect}, {"activemask", decode_active_mask},
};

}  // namespace

Opcodes collective_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
