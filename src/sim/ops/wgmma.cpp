// wgmma: the product of a warpgroup. Its four warps meet at the instruction, which orders nothing, and
// the last to come multiplies for all. The inputs are: B's descriptor, whether to accumulate, A's
// descriptor or its four registers, and the accumulators.
#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/tiles.h"
#include "sim/tensor_map.h"

namespace pysuper::sim {
namespace {

enum Input : u32 { kRight = 0, kAccumulates = 2, kLeft = 3 };
enum Variant : u8 { kLeftInRegisters = 1, kLeftTransposed = 2, kRightTransposed = 4, kNegated = 8 };
constexpr u32 kRows = 64, kDepthBytes = 32, kWavefrontBytes = 128;

// A matrix in shared memory, as 8 x 8 matrices of 16-byte rows.
class SharedOperand {
 public:
  SharedOperand(const Access& access, u64 descriptor, bool transposed)
      : access_(access),
        start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        swizzle_(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0),
        first_row_(descriptor >> 49 & 7),
        transposed_(transposed) {}

  // Eight rows of A or columns of B, and one half of k, as the register that mma would take.
  Fragment fragment(u32 group, u32 half, Row& into) const {
    SharedMemory& shared = access_.warp.block.shared;
    Row undefined{};
    Bytes any = 0;
    const u32 first = corner(group, half);
    u32 offsets[8];
    for (u32 row = 0; row < 8; ++row) {
      offsets[row] = swizzled(first + row * std::max(swizzle_, kWidestAccess), swizzle_, first_row_);
      shared.prefetch(offsets[row]);
    }
    for (u32 row = 0; row < 8; ++row) {
      const u32 offset = offsets[row];
      const Bytes bytes = shared.read(access_, only(0), offset, kWidestAccess);
      std::memcpy(&into[4 * row], shared.data() + offset, kWidestAccess);
      for (u32 word = 0; bytes && word < 4; ++word)
        undefined[4 * row + word] = bytes_to_bits(bytes >> 4 * word);
      any |= bytes;
    }
    if (transposed_) into = transposed(into);
    return {&into, any ? nonzero_lanes(transposed_ ? transposed(undefined) : undefined) : 0};
  }

 private:
  static u32 field(u64 descriptor, u32 shift) { return (descriptor >> shift & 0x3fff) << 4; }

  u32 corner(u32 group, u32 half) const {
    if (!swizzle_) return start_ + group * stride_ + half * leading_;
    if (!transposed_) return start_ + group * stride_ + half * kWidestAccess;
    const u32 across = group * kWidestAccess;
    return start_ + across / swizzle_ * leading_ + across % swizzle_ + half * stride_;
  }

  const Access& access_;
  u32 start_, leading_, stride_, swizzle_, first_row_;
  bool transposed_;
};

Warpgroup& group_of(Warp& warp, const Instruction& m) {
  if (warp.index / kWarpsInGroup >= warp.block.warpgroups.size()) {
    warp.fault(Defect::deadlock, m, 0, {"its warp is not part of a whole warpgroup"});
  }
  return warp.block.warpgroups[warp.index / kWarpsInGroup];
}

std::span<const RowId> left_registers(const Instruction& m) {
  return m.in.subspan(kLeft, m.variant & kLeftInRegisters ? 4 : 0);
}

void load_left(Warp& warp, const Instruction& m, const Access& access, LeftTile& tile) {
  Registers& registers = warp.registers;
  Fragment fragments[4];
  Row rows[4];
  for (u32 index = 0; index < 4; ++index) {
    if (m.variant & kLeftInRegisters) {
      fragments[index] = {&registers[m.in[kLeft + index]], registers.state(m.in[kLeft + index]).undefined};
    } else {
      const SharedOperand left(access, registers.wide(m.in.subspan(kLeft), 0), m.variant & kLeftTransposed);
      fragments[index] = left.fragment(warp.index % kWarpsInGroup * 2 + index % 2, index / 2, rows[index]);
    }
  }
  tile.unpack(fragments, m.source_type);
}

void take_registers(Warp& warp, std::span<const RowId> rows, u32 flag) {
  for (RowId row : rows) {
    RowState& state = warp.registers.state(row);
    state.flags |= flag | RowState::kFenced;
    state.owner = warp.proxy.wgmmas.time;
  }
}

void multiply(std::span<Warp> warps, const Instruction& m, Agent agent) {
  constexpr Use kUse{.asynchronous = true, .proxied = true};
  const u32 time = warps[0].proxy.wgmmas.time;
  LeftTile lefts[kWarpsInGroup];
  Knowledge common = warps[0].knowledge.without_own_past();
  for (Warp& warp : warps) {
    common.narrow_to(warp.knowledge);
    load_left(warp, m, Access(warp, m, kUse, agent, time), lefts[warp.index % kWarpsInGroup]);
    for (std::span<const RowId> rows : {m.out, left_registers(m)}) {
      for (RowId row : rows) {
        if (!(warp.registers.state(row).flags & RowState::kOwned)) warp.proxy.owned.push_back(row);
      }
    }
  }

  Access access(warps[0], m, kUse, agent, time);
  access.set_knowledge(common);
  const SharedOperand right(access, warps[0].registers.wide(m.in.subspan(kRight), 0),
                            m.variant & kRightTransposed);
  const u32 per_tile = m.type == kF16 ? 2 : 4;
  for (u32 group = 0; group < m.size / 8; ++group) {
    Row rows[2];
    const Fragment fragments[] = {right.fragment(group, 0, rows[0]), right.fragment(group, 1, rows[1])};
    RightTile tile;
    tile.unpack(fragments, m.other_type, m.variant & kNegated);
    const auto sum = m.out.subspan(group * per_tile, per_tile);
    for (Warp& warp : warps) {
      const bool accumulates = warp.registers[m.in[kAccumulates]][0];
      multiply_tiles(m, lefts[warp.index % kWarpsInGroup], tile, warp.registers,
                     sum.first(accumulates * per_tile), sum);
    }
  }

  for (Warp& warp : warps) {
    take_registers(warp, m.out, RowState::kAccumulator);
    take_registers(warp, left_registers(m), RowState::kOperand);
    warp.suspended_at = nullptr;
  }
  BlockCounters& counters = warps[0].counters;
  const u32 wavefronts =
      (m.size + (m.variant & kLeftInRegisters ? 0 : kRows)) * kDepthBytes / kWavefrontBytes;
  counters.shared_wavefronts += wavefronts;
  counters.ideal_shared_wavefronts += wavefronts;
  counters.tensor_flops += 2 * kRows * m.size * (8 * kDepthBytes / m.source_type.width);
}

// The assembler moves a wgmma.fence past the arithmetic that the compiler put behind it, so any fence
// since the last commit will do.
void check_registers(Warp& warp, const Instruction& m) {
  u32 all = RowState::kFenced, lefts = 0;
  for (RowId row : m.out) all &= warp.registers.state(row).flags;
  for (RowId row : left_registers(m)) {
    all &= warp.registers.state(row).flags;
    lefts |= warp.registers.state(row).flags;
  }
  if (lefts & RowState::kAccumulator) {
    warp.fault(Defect::async_hazard, m, 0,
               {"it reads the accumulator of a wgmma that nobody has waited for"});
  }
  if (!all && !warp.proxy.wgmma_fenced) {
    warp.fault(Defect::async_hazard, m, 0, {"no wgmma.fence follows the last write of its registers"});
  }
}

void run_wgmma(Warp& warp, const Instruction& m, Mask) {
  Warpgroup& group = group_of(warp, m);
  check_registers(warp, m);
  warp.suspended_at = &m;
  const auto warps =
      std::span(warp.block.warps).subspan(warp.index / kWarpsInGroup * kWarpsInGroup, kWarpsInGroup);
  if (!std::ranges::all_of(warps, [&](const Warp& each) { return each.suspended_at == &m; })) return;
  if (!group.wgmmas) group.wgmmas = warp.cluster.new_agent();
  multiply(warps, m, group.wgmmas);
}

void take_options(Decoder& d) {
  Instruction& m = d.instruction;
  if (!m.source_type.is_float()) return;
  for (int scale = 0; scale < 2; ++scale) {
    const s64 factor = d.next_integer();
    d.require(factor == 1 || factor == -1, "a scale must be 1 or -1");
    if (factor < 0) m.variant ^= kNegated;
  }
  if (m.source_type.width != 16) return;
  if (!(m.variant & kLeftInRegisters) && d.next_integer()) m.variant |= kLeftTransposed;
  if (d.next_integer()) m.variant |= kRightTransposed;
}

void decode_wgmma(Decoder& d) {
  Instruction& m = d.instruction;
  const auto [rows, columns, depth] = take_shape(d);
  m.saturate = d.take("satfinite");
  m.type = d.take_type();
  m.source_type = d.take_type();
  m.other_type = d.take_type();
  m.size = columns;
  m.short_sums = has_short_sums(d, m.source_type);
  d.require(can_multiply(m.source_type, m.other_type, m.type) && m.source_type.width >= 8);
  d.require(rows == kRows && columns % 8 == 0 && columns >= 8 && columns <= 256 &&
                depth * m.source_type.width == 8 * kDepthBytes,
            "there is no such shape");
  for (const Operand& each : d.next_vector(columns * m.type.width / 64)) d.write(each, kB32);
  const Operand& left = d.next();
  d.read_strictly(kB64);
  d.read_strictly(kPred);
  if (left.kind == Operand::Kind::vector) {
    d.require(left.items.size() == 4, "A takes four registers");
    for (const Operand& each : left.items) d.read(each, kB32);
    m.variant = kLeftInRegisters;
  } else {
    d.read(left, kB64);
    m.strict = low_bits(d.in.size());
  }
  d.in.insert(d.in.end(), d.out.begin(), d.out.end());
  take_options(d);
  d.needs_whole_warp();
  m.owns_registers = true;
  m.effect = run_wgmma;
}

void run_fence(Warp& warp, const Instruction&, Mask) { warp.proxy.wgmma_fenced = true; }

void run_commit(Warp& warp, const Instruction&, Mask) {
  warp.proxy.wgmmas.commit(kAllLanes);
  warp.proxy.wgmma_fenced = false;
}

void run_wait(Warp& warp, const Instruction& m, Mask) {
  warp.proxy.wgmmas.wait(kAllLanes, m.size);
  const u32 completed = warp.proxy.wgmmas.completed[0];
  std::erase_if(warp.proxy.owned, [&](RowId row) {
    RowState& state = warp.registers.state(row);
    if (state.owner <= completed) state.flags &= ~RowState::kOwned;
    return state.owner <= completed;
  });
  if (const Agent agent = group_of(warp, m).wgmmas) {
    warp.knowledge.learn(agent, completed, kAllLanes);
    warp.cluster.note_waited(agent, completed);
  }
}

template <Effect kEffect>
void decode_ordering(Decoder& d) {
  if (kEffect == run_wait) d.instruction.size = d.next_integer();
  d.needs_whole_warp();
  d.instruction.effect = kEffect;
}

constexpr Opcode kOpcodes[] = {
    {"wgmma.mma_async.sync.aligned", decode_wgmma},
    {"wgmma.fence.sync.aligned", decode_ordering<run_fence>},
    {"wgmma.commit_group.sync.aligned", decode_ordering<run_commit>},
    {"wgmma.wait_group.sync.aligned", decode_ordering<run_wait>},
};

}  // namespace

Opcodes wgmma_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
