// tcgen05: allocating tensor memory, copying into it, and committing to an mbarrier.
#include "sim/ops/tcgen05.h"

#include "sim/ops/mbarrier.h"
#include "sim/ops/opcodes.h"
#include "sim/tensor_map.h"

namespace pysuper::sim {
namespace {

constexpr u32 kLeastColumns = 32, kSharedBytesOfProcessor = 228 << 10, kWavefrontBytes = 128;

Agent pipeline_of(Warp& warp, u32 lane) {
  Agent& agent = warp.proxy.pipelines[lane];
  if (!agent) agent = warp.cluster.new_agent();
  return agent;
}

u32 descriptor_field(u64 descriptor, u32 shift) { return (descriptor >> shift & 0x3fff) << 4; }

// The inputs of both tcgen05.alloc and tcgen05.dealloc end with this.
u32 column_count(Warp& warp, const Instruction& m) {
  const u32 count = warp.registers[m.in.back()][0];
  if (!std::has_single_bit(count) || count < kLeastColumns || count > kTensorColumns)
    warp.fault(Defect::none, m, 0,
               {count, " columns of tensor memory are not a power of two from 32 to 512"});
  return count;
}

// A block that could share its multiprocessor cannot count on address 0, so it gets the highest columns.
std::optional<u32> find_room(Warp& warp, const Instruction& m) {
  const Shape& shape = warp.cluster.launch.shape;
  const bool is_alone = 2 * (shape.dynamic_shared_start + shape.shared_bytes) > kSharedBytesOfProcessor;
  return warp.block.tensor.find_room(column_count(warp, m), is_alone);
}

void allocate(Warp& warp, const Instruction& m) {
  TensorMemory& memory = warp.block.tensor;
  const u32 count = column_count(warp, m);
  const std::optional<u32> first = find_room(warp, m);
  if (!first) warp.fault(Defect::deadlock, m, 0, {"another warp took the columns that it was about to get"});
  memory.allocate(*first, count, {warp, m, kAllLanes, TensorAccess::kFree});
  memory.most_columns = count;

  warp.knowledge.synchronize_lanes(warp.registers.alive);
  const Access access(warp, m, {.writes = true, .allocates = true});
  const u64 address = shared_address(warp, m, 0);
  access.check_alignment(0, address, sizeof *first);
  const auto [block, offset] = locate_shared(access, 0, address);
  block.shared.write(access, 0, offset, sizeof *first, reinterpret_cast<const u8*>(&*first));
  warp.knowledge.synchronize_lanes(warp.registers.alive);
}

void deallocate(Warp& warp, const Instruction& m) {
  warp.block.tensor.free(warp.registers[m.in[0]][0], column_count(warp, m),
                         {warp, m, warp.registers.alive, TensorAccess::kFree});
}

// In a pair, a warp of each block must come. Their meeting orders nothing.
void run_collectively(Warp& warp, const Instruction& m, void (*action)(Warp&, const Instruction&)) {
  if (m.blocks == 1) return action(warp, m);
  Warp*& waiting = block_of_group(warp, m, 0, 1 - warp.block.rank % 2).tensor.waiting;
  if (!waiting || waiting->suspended_at->effect != m.effect) {
    warp.block.tensor.waiting = &warp;
    warp.suspended_at = &m;
    return;
  }
  Warp& peer = *std::exchange(waiting, nullptr);
  const Instruction& theirs = *std::exchange(peer.suspended_at, nullptr);
  if (column_count(peer, theirs) != column_count(warp, m))
    warp.fault(Defect::none, m, 0, {"the other block of its pair names another number of columns"});
  action(peer, theirs);
  action(warp, m);
}

void run_allocate(Warp& warp, const Instruction& m, Mask) {
  const u32 most = warp.block.tensor.most_columns;
  if (!most) warp.fault(Defect::none, m, 0, {"its block has run tcgen05.relinquish_alloc_permit"});
  if (column_count(warp, m) > most)
    warp.fault(Defect::none, m, 0,
               {"it asks for more columns than the ", most, " of the allocation before it"});
  find_room(warp, m) ? run_collectively(warp, m, allocate) : warp.retry_later();
}

void decode_allocate(Decoder& d) {
  take_block_count(d);
  for (const char* modifier : {"sync", "aligned", "b32"}) d.take_one({modifier});
  if (d.name() == "tcgen05.alloc") {
    d.instruction.space = d.take_space();
    d.read_address(d.next());
    d.instruction.effect = run_allocate;
  } else {
    d.read_strictly(kB32);
    d.instruction.effect = [](Warp& warp, const Instruction& m, Mask) {
      run_collectively(warp, m, deallocate);
    };
  }
  d.read_strictly(kB32);
  d.needs_whole_warp();
}

void decode_relinquish(Decoder& d) {
  take_block_count(d);
  for (const char* modifier : {"sync", "aligned"}) d.take_one({modifier});
  d.needs_whole_warp();
  d.instruction.effect = [](Warp& warp, const Instruction&, Mask) { warp.block.tensor.most_columns = 0; };
}

// For each way to multicast a copy: which 32 rows of the source each quadrant gets.
constexpr u32 kSourceOfQuadrant[][kQuadrants] = {{0, 1, 2, 3}, {0, 1, 0, 1}, {0, 0, 1, 1}, {0, 0, 0, 0}};

// `m.size` is the pieces in a row, and `m.variant` the bits of an element that is to be decompressed.
void copy_quadrant(const Instruction& m, const SharedMatrix& source, u32 first_row,
                   std::span<TensorColumn> into) {
  for (TensorColumn& column : into) column.set_undefined(kAllLanes, 0);
  for (u32 lane = 0; lane < kLanes; ++lane) {
    for (u32 index = 0; index < m.size; ++index) {
      auto [bytes, undefined] = source.along_depth(first_row + lane, index, 2 * m.variant);
      u8 decompressed[kWidestAccess];
      if (m.variant < 8) {
        for (u32 at = 0; at < kWidestAccess; ++at) decompressed[at] = padded_element(bytes, at, m.variant);
        bytes = decompressed;
        undefined = undefined ? low_bits(kWidestAccess) : 0;
      }
      for (u32 word = 0; word < 4; ++word)
        into[4 * index + word].values[lane] = load_as<u32>(bytes + 4 * word);
      for (u32 byte : LanesOf{undefined}) into[4 * index + byte / 4].undefined[byte % 4] |= only(lane);
    }
  }
}

void run_copy(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const Issue issue(warp, m, lane);
    const TensorAddress to(issue.input(0));
    issue.require(to.lane == 0, {"it starts at lane ", to.lane, " of tensor memory, not 0"},
                  Defect::misaligned);
    const auto& sources = kSourceOfQuadrant[m.mode];
    for (u32 index = 0; index < m.blocks; ++index) {
      Block& block = issue.block(index);
      const SharedMatrix source(issue, block, issue.wide_input(1));
      for (u32 quadrant = 0; quadrant < kQuadrants; ++quadrant) {
        copy_quadrant(m, source, sources[quadrant] * kLanes,
                      block.tensor.use(issue.tensor, true, quadrant, kAllLanes, to.column, 4 * m.size));
      }
      count_operand_bytes(block, (sources[kQuadrants - 1] + 1) * kLanes * m.size * kWidestAccess);
    }
  }
}

void decode_copy(Decoder& d) {
  Instruction& m = d.instruction;
  take_block_count(d);
  d.require(!d.take("4x256b"), "the shape .4x256b is not supported");
  const u8 shape = d.take_one({"128x256b", "128x128b", "64x128b", "32x128b"});
  m.size = shape == 0 ? 2 : 1;
  if (shape == 2) m.mode = 1 + d.take_one({"warpx2::02_13", "warpx2::01_23"});
  if (shape == 3) m.mode = 3 + d.take_one({"warpx4"});
  m.variant = d.take("b8x16") ? 4 + 2 * d.take_one({"b4x16_p64", "b6x16_p32"}) : 8;
  read_tensor_address(d);
  d.read_strictly(kB64);
  m.effect = run_copy;
}

// The inputs are the mbarrier and, for a multicast, the mask of blocks.
void run_commit(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const auto arrive = [&](u64 address) {
      MbarrierAt at(warp, m, lane, address);
      at.barrier->open.add(warp, only(lane));
      at.barrier->open.clock.seen.raise(pipeline_of(warp, lane), warp.proxy.pipeline_time);
      at.count_arrival(warp, m, lane, 1);
    };
    const u64 address = shared_address(warp, m, lane);
    if (m.in.size() == 2) {
      arrive(address);
      continue;
    }
    for (u32 rank : LanesOf{warp.registers[m.in[2]][lane] & 0xffff}) arrive(in_block(address, rank));
  }
  ++warp.proxy.pipeline_time;
}

void decode_commit(Decoder& d) {
  take_block_count(d);
  for (const char* modifier : {"mbarrier::arrive::one", "b64"}) d.take_one({modifier});
  d.instruction.space = d.take_space();
  d.read_address(d.next());
  if (d.take("multicast::cluster")) d.read_strictly(kB16);
  d.instruction.effect = run_commit;
}

// These only keep the assembler from moving instructions. Triton leaves them out, so nothing requires them.
void decode_fence(Decoder&) {}

constexpr Opcode kOpcodes[] = {
    {"tcgen05.alloc", decode_allocate},
    {"tcgen05.dealloc", decode_allocate},
    {"tcgen05.relinquish_alloc_permit", decode_relinquish},
    {"tcgen05.cp", decode_copy},
    {"tcgen05.commit", decode_commit},
    {"tcgen05.fence::before_thread_sync", decode_fence},
    {"tcgen05.fence::after_thread_sync", decode_fence},
};

}  // namespace

void take_block_count(Decoder& d) { d.instruction.blocks = 1 + d.take_one({"cta_group::1", "cta_group::2"}); }

void read_tensor_address(Decoder& d) {
  const Operand& operand = d.next();
  d.require(operand.kind == Operand::Kind::address && operand.items.size() == 1,
            "an operand must be an address");
  d.read(operand.items[0], kB32);
  d.instruction.strict |= 1u << (d.in.size() - 1);
}

Block& block_of_group(Warp& warp, const Instruction& m, u32 lane, u32 index) {
  if (m.blocks == 1) return warp.block;
  const u32 rank = (warp.block.rank & ~1u) + index;
  const auto& blocks = warp.cluster.blocks;
  if (blocks.size() % 2)
    warp.fault(Defect::none, m, lane, {"pairs of blocks need a cluster of an even size"});
  if (blocks[rank]->has_exited())
    warp.fault(Defect::out_of_bounds, m, lane, {"the other block of its pair has exited"});
  return *blocks[rank];
}

Issue::Issue(Warp& warp, const Instruction& m, u32 lane)
    : lane(lane),
      tensor{
          warp, m, only(lane), TensorAccess::kPipelined, pipeline_of(warp, lane), warp.proxy.pipeline_time},
      shared(warp, m, {.asynchronous = true, .proxied = true}, tensor.agent, tensor.time) {
  shared.past = warp.knowledge.past_of(lane);
}

SharedMatrix::SharedMatrix(const Issue& issue, Block& block, u64 descriptor)
    : issue_(issue),
      block_(block),
      start_(descriptor_field(descriptor, 0)),
      leading_(descriptor_field(descriptor, 16)),
      stride_(descriptor_field(descriptor, 32)),
      first_row_(descriptor >> 49 & 7),
      wide_atoms_(descriptor >> 61 == 1) {
  const u32 mode = descriptor >> 61;
  issue.require((descriptor >> 46 & 7) == 1 && !(descriptor >> 53 & 0xff) && (mode % 2 == 0 || wide_atoms_),
                {hex(descriptor), " is not a matrix descriptor of tcgen05"});
  issue.require(!(descriptor >> 52 & 1), {"an absolute leading address is not supported"});
  swizzle_ = wide_atoms_ ? 128 : mode ? 256 >> mode / 2 : 0;
}

SharedMatrix::Piece SharedMatrix::along_depth(u32 row, u32 piece, u32 size) const {
  const u32 within =
      swizzle_ ? row % 8 * swizzle_ + piece * kWidestAccess : row % 8 * kWidestAccess + piece * leading_;
  return read(row / 8 * stride_ + within, size);
}

SharedMatrix::Piece SharedMatrix::across_depth(u32 piece, u32 k, u32 size) const {
  if (!swizzle_) return read(piece * stride_ + k % 8 * kWidestAccess + k / 8 * leading_, size);
  const u32 across = piece * kWidestAccess, rows = wide_atoms_ ? 4 : 8;
  return read(across / swizzle_ * leading_ + across % swizzle_ + k % rows * swizzle_ + k / rows * stride_,
              size);
}

SharedMatrix::Piece SharedMatrix::read(u32 offset, u32 size) const {
  offset += start_;
  offset =
      wide_atoms_ ? offset ^ (offset / 128 - first_row_) % 4 * 32 : swizzled(offset, swizzle_, first_row_);
  const Bytes undefined = block_.shared.read(issue_.shared, only(issue_.lane), offset, size);
  return {block_.shared.data() + offset, undefined};
}

void count_operand_bytes(Block& block, u32 bytes) {
  block.counters.shared_wavefronts += bytes / kWavefrontBytes;
  block.counters.ideal_shared_wavefronts += bytes / kWavefrontBytes;
}

Opcodes tcgen05_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
