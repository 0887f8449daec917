// tcgen05.ld and tcgen05.st: between a warp's registers and its quadrant of tensor memory.
// Both end at a tcgen05.wait. The registers of a load may be used before that: the manual has the hardware
// respect that dependence.
#include "sim/ops/opcodes.h"
#include "sim/ops/reduction.h"
#include "sim/ops/tcgen05.h"

namespace pysuper::sim {
namespace {

// In the order of the modifiers in take_layout.
enum Layout : u8 { k32x32, k16x32x2, k16x64, k16x128, k16x256 };
enum Variant : u8 { kPacks = 1 };  // a register holds the lower halves of two columns

struct Place {
  u32 lane, word;
};

// Where a thread's register lies, from the instruction's address. The manual's figures, as CuTe has them.
Place place_of(u8 layout, u32 thread, u32 index) {
  switch (layout) {
    case k32x32: return {thread, index};
    case k16x32x2: return {thread % kHalfLanes, index};
    case k16x64: return {thread / 4 + thread % 2 * 8, 2 * index + thread / 2 % 2};
    case k16x128: return {thread / 4 + index % 2 * 8, index / 2 * 4 + thread % 4};
    default: return {thread / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2};
  }
}

// The part of tensor memory that one load or store touches.
class Footprint {
 public:
  Footprint(Warp& warp, const Instruction& m, u32 registers, bool writes)
      : layout_(m.mode), packing_(m.variant & kPacks ? 2 : 1) {
    const Row& addresses = warp.registers[m.in[0]];
    for (u32 lane : LanesOf{warp.registers.alive}) {
      if (addresses[lane] != addresses[0])
        warp.fault(Defect::none, m, lane, {"its address of tensor memory is not that of its whole warp"});
    }
    const TensorAddress address(addresses[0]);
    const u32 quadrant = warp.index % kQuadrants, lanes = layout_ == k32x32 ? kLanes : kHalfLanes;
    if (address.lane / kLanes != quadrant) {
      warp.fault(Defect::out_of_bounds, m, 0,
                 {"tensor memory address ", hex(addresses[0]), " is outside its warp's lanes, ",
                  quadrant * kLanes, " to ", (quadrant + 1) * kLanes - 1});
    }
    if (address.lane % lanes) {
      warp.fault(Defect::misaligned, m, 0,
                 {"tensor memory address ", hex(addresses[0]), " is not at a multiple of ", lanes, " lanes"});
    }
    first_lane_ = address.lane % kLanes;

    TensorTransfers& transfers = warp.proxy.tensor_transfers[writes];
    if (!transfers.agent) transfers.agent = warp.cluster.new_agent();
    const TensorAccess access{warp,
                              m,
                              warp.registers.alive,
                              writes ? TensorAccess::kStore : TensorAccess::kLoad,
                              transfers.agent,
                              transfers.time};
    const auto use = [&](u32 offset, u32 count) {
      return warp.block.tensor
          .use(access, writes, quadrant, low_bits(lanes) << first_lane_, address.column + offset, count)
          .data();
    };
    const u32 width = packing_ * registers * (layout_ >= k16x64 ? 2 : 1), split = m.offsets[0];
    halves_[0] = use(0, split < width ? split + width : width);
    halves_[1] = split < width ? halves_[0] + split : use(split, width);
  }

  // Calls `visit(thread, column, lane, shift, size)` for the `size` bytes at byte `shift` of each thread's
  // register.
  template <class Visit>
  void for_each_part(u32 index, Visit visit) const {
    for (u32 thread = 0; thread < kLanes; ++thread) {
      const Place place = place_of(layout_, thread, index);
      TensorColumn* const columns = halves_[thread / kHalfLanes] + place.word * packing_;
      for (u32 part = 0; part < packing_; ++part)
        visit(thread, columns[part], first_lane_ + place.lane, 2 * part, 4 / packing_);
    }
  }

  // The column that is just this register, if there is one.
  TensorColumn* whole_column(u32 index) const {
    return layout_ == k32x32 && packing_ == 1 ? halves_[0] + index : nullptr;
  }

 private:
  u8 layout_;
  u32 packing_, first_lane_;
  TensorColumn* halves_[2];  // for the lower and the upper threads
};

void run_load(Warp& warp, const Instruction& m, Mask active) {
  const Footprint footprint(warp, m, m.out.size(), false);
  for (u32 index = 0; index < m.out.size(); ++index) {
    if (const TensorColumn* column = footprint.whole_column(index); column && !column->any_undefined()) {
      warp.registers.write(m.out[index], column->values, active);
      continue;
    }
    Row values{}, undefined{};
    footprint.for_each_part(
        index, [&](u32 thread, const TensorColumn& column, u32 lane, u32 shift, u32 size) {
          values[thread] |= (column.values[lane] & low_bits(8 * size)) << 8 * shift;
          for (u32 byte = 0; byte < size; ++byte)
            undefined[thread] |= has(column.undefined[byte], lane) * 0xffu << 8 * (shift + byte);
        });
    warp.registers.write(m.out[index], values, active, undefined);
  }
}

void run_store(Warp& warp, const Instruction& m, Mask) {
  const auto rows = m.in.subspan(1);
  const Footprint footprint(warp, m, rows.size(), true);
  for (u32 index = 0; index < rows.size(); ++index) {
    const Row& values = warp.registers[rows[index]];
    if (TensorColumn* column = footprint.whole_column(index); column && !warp.spoiled) {
      *column = {values, {}};
      continue;
    }
    const Row undefined = warp.registers.undefined_bits(rows[index]);
    footprint.for_each_part(index, [&](u32 thread, TensorColumn& column, u32 lane, u32 shift, u32 size) {
      column.values[lane] = values[thread] >> 8 * shift & low_bits(8 * size);
      column.set_undefined(only(lane), 0);
      for (u32 byte : LanesOf{Bytes(bits_to_bytes(undefined[thread]) >> shift & low_bits(size))})
        column.undefined[byte] |= only(lane);
    });
  }
}

// The second result of tcgen05.ld.red: the least or the greatest of the registers that it loaded.
void run_reduce_loaded(Warp& warp, const Instruction& m, Mask active) {
  Row results = warp.registers[m.in[0]];
  for (RowId row : m.in) {
    for (u32 lane = 0; lane < kLanes; ++lane)
      results[lane] = reduce_word(m, results[lane], warp.registers[row][lane]);
  }
  warp.registers.write(m.out[0], results, active, warp.spoiled);
}

// Returns the number of registers.
u32 take_layout(Decoder& d) {
  for (const char* modifier : {"sync", "aligned"}) d.take_one({modifier});
  const u8 layout = d.instruction.mode = d.take_one({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  const u32 repeats = 1 << d.take_one({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  const u32 count = repeats * (layout == k16x256 ? 4 : layout == k16x128 ? 2 : 1);
  d.require(count <= 128, "there is no such shape");
  d.needs_whole_warp();
  return count;
}

void read_place(Decoder& d) {
  read_tensor_address(d);
  if (d.instruction.mode != k16x32x2) return;
  const u64 split = d.instruction.offsets[0] = d.next_integer();
  d.require(split < kTensorColumns, "its second half is outside tensor memory");
}

void decode_load(Decoder& d) {
  Instruction& m = d.instruction;
  for (const Operand& each : d.next_vector(take_layout(d))) d.write(each, kB32);
  const Operand* reduced = d.take("red") ? &d.next() : nullptr;
  if (!reduced && d.take("pack::16b")) m.variant = kPacks;
  const Type type = d.take_type();
  d.require(type.bits() == 32);
  read_place(d);
  m.effect = run_load;
  if (!reduced) return;
  const std::vector<RowId> loaded = d.out;
  d.then();
  take_word_reduction(d, type);
  d.require(m.mode == kLeast || m.mode == kGreatest);
  d.in = loaded;
  d.write(*reduced, kB32);
  m.effect = run_reduce_loaded;
}

void decode_store(Decoder& d) {
  const u32 count = take_layout(d);
  if (d.take("unpack::16b")) d.instruction.variant = kPacks;
  d.take_one({"b32"});
  read_place(d);
  for (const Operand& each : d.next_vector(count)) d.read(each, kB32);
  d.instruction.effect = run_store;
}

void run_wait(Warp& warp, const Instruction& m, Mask active) {
  TensorTransfers& transfers = warp.proxy.tensor_transfers[m.mode];
  if (!transfers.agent) return;
  warp.knowledge.learn(transfers.agent, transfers.time, active);
  warp.cluster.note_waited(transfers.agent, transfers.time++);
}

void decode_wait(Decoder& d) {
  for (const char* modifier : {"sync", "aligned"}) d.take_one({modifier});
  d.instruction.mode = d.name().ends_with("st");
  d.needs_whole_warp();
  d.instruction.effect = run_wait;
}

constexpr Opcode kOpcodes[] = {
    {"tcgen05.ld", decode_load},
    {"tcgen05.st", decode_store},
    {"tcgen05.wait::ld", decode_wait},
    {"tcgen05.wait::st", decode_wait},
};

}  // namespace

Opcodes tcgen05_load_store_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
