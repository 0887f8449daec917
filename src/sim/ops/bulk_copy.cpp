// Hopper's bulk copies, of a range of bytes or of a box of a tensor (TMA).
// The inputs of each are: the global address or tensor map, the shared address, the mbarrier,
// the mask of blocks for a multicast, and then the size or the coordinates.
#include "sim/ops/mbarrier.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/reduction.h"
#include "sim/tensor_map.h"

namespace pysuper::sim {
namespace {

enum Input : u32 { kGlobal = 0, kShared = 2, kBarrier = 4, kBlocks = 6, kExtent = 7 };
enum Variant : u8 { kTensor = 1, kMulticast = 2, kFourRows = 4 };
constexpr u32 kWavefrontBytes = 128, kTensorAlignment = 128, kMapAlignment = 64, kLargestCopy = 1 << 20;

// Sixteen bytes of shared memory, of which the first `size` are inside the tensor.
struct Chunk {
  u64 global;
  u32 shared, size;
};

struct Copy {
  std::vector<Chunk> chunks;
  u64 shared;  // the address of the first
  Type type;
  u32 bytes() const { return chunks.size() * kWidestAccess; }
};

TensorMap read_map(const Access& access, u32 lane, u64 address) {
  access.check_alignment(lane, address, kMapAlignment);
  LaunchState& launch = access.warp.cluster.launch;
  const Space space = space_of(address);
  const std::vector<u8>& bank = space == Space::param ? launch.parameters : launch.kernel.constant_bank;
  const u64 offset = address - window_of(space);
  TensorMap map{};
  if (space == Space::global) {
    map = load_as<TensorMap>(launch.global.find(access, lane, address, sizeof map).at(address));
  } else if ((space == Space::param || space == Space::constant) && offset + sizeof map <= bank.size()) {
    map = load_as<TensorMap>(&bank[offset]);
  }
  if (map.signature != TensorMap::kSignature)
    access.fault(Defect::uninitialized, lane, address, {"finds no tensor map"});
  const u32 rank = access.instruction.variant & kFourRows ? 2 : access.instruction.in.size() - kExtent;
  if (map.rank != rank)
    access.fault(Defect::none, lane, address, {"finds a tensor map of ", map.rank, " axes, not ", rank});
  if (!map.is_sound())
    access.fault(Defect::none, lane, address, {"finds a tensor map that the GPU would refuse"});
  return map;
}

void list_box(const Access& access, u32 lane, const TensorMap& map, Copy& copy) {
  const auto corner = [&](u32 axis) -> s64 {
    return s32(access.warp.registers[access.instruction.in[kExtent + axis]][lane]);
  };
  const s64 element = map.strides[0], start = corner(0) * element, end = map.shape[0] * element;
  access.check_alignment(lane, map.address + start, kWidestAccess);
  u32 rows = 1, offset = copy.shared & low_bits(kRankShift);
  for (u32 axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];
  // .tile::gather4 and .tile::scatter4 list four rows after the column.
  const bool lists_rows = access.instruction.variant & kFourRows;
  if (lists_rows && std::exchange(rows, 4) != 1)
    access.warp.fault(Defect::none, access.instruction, lane, {"its tensor map's box has more than one row"});
  for (u32 row = 0; row < rows; ++row) {
    u64 address = map.address;
    bool inside = true;
    for (u32 axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const u64 index = lists_rows ? corner(1 + row) : corner(axis) + rest % map.box[axis];
      inside &= index < map.shape[axis];
      address += index * map.strides[axis];
    }
    for (s64 at = start; at < start + map.box[0] * element; at += kWidestAccess, offset += kWidestAccess) {
      const u32 size = inside && at >= 0 ? std::clamp<s64>(end - at, 0, kWidestAccess) : 0;
      copy.chunks.push_back({address + at, swizzled(offset, map.swizzle), size});
    }
  }
}

Copy plan_copy(Warp& warp, const Instruction& m, u32 lane) {
  const Access access(warp, m, {});
  const u64 global = warp.registers.wide(m.in.subspan(kGlobal), lane) + m.offsets[0];
  Copy copy{.shared = shared_address(warp, m, lane, kShared, 1), .type = m.type};
  if (m.variant & kTensor) {
    access.check_alignment(lane, copy.shared, kTensorAlignment);
    const TensorMap map = read_map(access, lane, global);
    copy.type = map.element();
    list_box(access, lane, map, copy);
    return copy;
  }
  const u32 size = warp.registers[m.in[kExtent]][lane], first = copy.shared & low_bits(kRankShift);
  for (u64 address : {global, copy.shared}) access.check_alignment(lane, address, kWidestAccess);
  if (size % kWidestAccess)
    warp.fault(Defect::misaligned, m, lane, {"its size, ", size, ", is not a multiple of 16"});
  if (size > kLargestCopy)
    warp.fault(Defect::out_of_bounds, m, lane, {"its size, ", size, ", is over all shared memory"});
  for (u32 at = 0; at < size; at += kWidestAccess)
    copy.chunks.push_back({global + at, first + at, kWidestAccess});
  return copy;
}

void count_wavefronts(Block& block, const Copy& copy) {
  const u32 wavefronts = round_up(copy.bytes(), kWavefrontBytes) / kWavefrontBytes;
  block.counters.shared_wavefronts += wavefronts;
  block.counters.ideal_shared_wavefronts += wavefronts;
}

// Calls `move(port, buffer, index)` for each chunk that is inside the tensor, or begins there. A store writes
// all of such a chunk, as measured on an H100 (Triton issue 11583).
template <class Move>
void through_global(const Access& access, u32 lane, const Copy& copy, Move move) {
  GlobalMemory& memory = access.warp.cluster.launch.global;
  GlobalMemory::Port port(memory, access);
  BlockCounters& counters = access.warp.counters;
  std::vector<u64> sectors;
  for (u32 index = 0; index < copy.chunks.size(); ++index) {
    const Chunk& chunk = copy.chunks[index];
    if (!chunk.size) continue;
    Buffer& buffer = memory.find(access, lane, chunk.global, access.use.writes ? kWidestAccess : chunk.size);
    buffer.mark_sector(chunk.global, access.use.writes);
    move(port, buffer, index);
    (access.use.writes ? counters.global_store_bytes : counters.global_load_bytes) += chunk.size;
    sectors.push_back(chunk.global / kSectorBytes);
  }
  if (!std::ranges::is_sorted(sectors)) std::ranges::sort(sectors);
  const bool reduces = access.use.strong;
  count_sectors(access.warp, {sectors.begin(), std::unique(sectors.begin(), sectors.end())},
                !access.use.writes || reduces);
}

struct ChunkData {
  u8 bytes[kWidestAccess];
  Bytes undefined;
};

void deliver(Warp& warp, const Instruction& m, u32 lane, const Copy& copy, const std::vector<ChunkData>& data,
             Block& block, MbarrierAt at) {
  if (at.block->rank / m.blocks != block.rank / m.blocks) {
    warp.fault(Defect::out_of_bounds, m, lane,
               {"its mbarrier is in block ", at.block->rank, " of the cluster, but it copies to block ",
                block.rank});
  }
  Access access = at.access(warp, m, {.writes = true, .asynchronous = true, .proxied = true});
  access.past = warp.knowledge.past_of(lane);
  for (u32 index = 0; index < data.size(); ++index) {
    block.shared.write(access, lane, copy.chunks[index].shared, kWidestAccess, data[index].bytes,
                       data[index].undefined);
  }
  count_wavefronts(block, copy);
  at.complete_bytes(warp, copy.bytes());
}

void run_bulk_load(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const Copy copy = plan_copy(warp, m, lane);
    const u64 barrier = shared_address(warp, m, lane, kBarrier, 2);
    const Mask ranks = m.variant & kMulticast ? warp.registers[m.in[kBlocks]][lane] & 0xffff : 0;
    // In a pair, each block's bytes complete in that block of its pair which is as even or odd as the one
    // named.
    const auto barrier_for = [&](u32 rank) {
      return in_block(barrier, m.blocks == 2 ? (rank & ~1u) | (barrier >> kRankShift & 1) : rank);
    };
    const MbarrierAt first(warp, m, lane, ranks ? barrier_for(first_lane(ranks)) : barrier);
    const Access access = first.access(warp, m, {.asynchronous = true, .proxied = true});
    std::vector<ChunkData> data(copy.chunks.size());
    through_global(access, lane, copy, [&](GlobalMemory::Port& port, Buffer& buffer, u32 index) {
      port.read(buffer, lane, copy.chunks[index].global, copy.chunks[index].size, data[index].bytes);
    });
    if (!(m.variant & kMulticast))
      deliver(warp, m, lane, copy, data, locate_shared(access, lane, copy.shared).block, first);
    for (u32 rank : LanesOf{ranks}) {
      deliver(warp, m, lane, copy, data, block_of_rank(access, lane, in_block(copy.shared, rank), rank),
              MbarrierAt(warp, m, lane, barrier_for(rank)));
    }
  }
}

ChunkData read_chunk(const Access& access, u32 lane, u32 offset) {
  SharedMemory& shared = access.warp.block.shared;
  ChunkData data{.undefined = shared.read(access, only(lane), offset, kWidestAccess)};
  std::memcpy(data.bytes, shared.data() + offset, kWidestAccess);
  return data;
}

// The source, in this block's shared memory, stands where the global address would.
void run_bulk_between_blocks(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const Copy copy = plan_copy(warp, m, lane);
    const MbarrierAt at(warp, m, lane, shared_address(warp, m, lane, kBarrier, 2));
    const Access access = at.access(warp, m, {.asynchronous = true, .proxied = true});
    std::vector<ChunkData> data;
    for (const Chunk& chunk : copy.chunks)
      data.push_back(read_chunk(access, lane, chunk.global & low_bits(kRankShift)));
    count_wavefronts(warp.block, copy);
    deliver(warp, m, lane, copy, data, locate_shared(access, lane, copy.shared).block, at);
  }
}

void run_bulk_store(Warp& warp, const Instruction& m, Mask active) {
  const bool reduces = m.mode != kExchange;
  for (u32 lane : LanesOf{active}) {
    const auto access_by = [&](bool writes) {
      BulkStores& stores = warp.proxy.bulk_stores[writes];
      if (!stores.agents[lane]) stores.agents[lane] = warp.cluster.new_agent();
      stores.groups.ready = warp.round_trips + 1;
      const Use use{.writes = writes, .strong = writes && reduces, .asynchronous = true, .proxied = true};
      return Access(warp, m, use, stores.agents[lane], stores.groups.time);
    };
    const Copy copy = plan_copy(warp, m, lane);
    const Access reading = access_by(false), writing = access_by(true);
    through_global(writing, lane, copy, [&](GlobalMemory::Port& port, Buffer& buffer, u32 index) {
      const Chunk& chunk = copy.chunks[index];
      ChunkData data = read_chunk(reading, lane, chunk.shared);
      writing.require_defined(lane, chunk.global, data.undefined);
      if (reduces) {
        const ChunkData operand = data;
        std::memcpy(data.bytes, buffer.at(chunk.global), kWidestAccess);
        reduce(Reduction(m.mode), copy.type, data.bytes, operand.bytes, kWidestAccess);
      }
      port.write(buffer, lane, chunk.global, kWidestAccess, data.bytes);
    });
    count_wavefronts(warp.block, copy);
  }
}

void decode_bulk(Decoder& d) {
  Instruction& m = d.instruction;
  const Space to = d.take_space(), from = d.take_space();
  const bool stores = to == Space::global, reduces = d.name().starts_with("cp.reduce");
  const u32 rank = d.take("tensor") ? 1 + d.take_one({"1d", "2d", "3d", "4d", "5d"}) : 0;
  d.require(stores ? from == Space::shared
                   : to == Space::shared && !reduces && (from == Space::global || !rank));
  const bool lists_rows = rank == 2 && d.take(stores ? "tile::scatter4" : "tile::gather4");
  if (!lists_rows) d.take("tile");
  if (rank && !stores) m.blocks = 1 + d.take_any({"cta_group::1", "cta_group::2"}).value_or(0);
  d.take_one({stores ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  m.variant =
      (rank ? kTensor : 0) | (d.take("multicast::cluster") ? kMulticast : 0) | (lists_rows ? kFourRows : 0);
  if (reduces && !rank) m.type = d.take_type();
  m.mode = reduces ? take_reduction(d, m.type) : kExchange;
  if (reduces) d.linker.kernel().orders_blocks = true;

  const Operand &first = d.next(), &second = d.next();
  const Operand& global = stores ? first : second;
  const Operand* size = rank ? nullptr : &d.next();
  m.space = rank ? Space::generic : stores ? to : from;
  d.read_address(global);
  m.space = Space::shared;
  d.read_address(stores ? second : first);
  stores ? d.read(Operand{}, kB64) : void(d.read_address(d.next()));
  m.variant& kMulticast ? d.read(kB16) : d.read_constant(0);
  if (rank) {
    d.require(global.items.size() == 2 && global.items[1].items.size() == (lists_rows ? 5 : rank),
              "it needs a coordinate for each axis");
    for (const Operand& coordinate : global.items[1].items) d.read(coordinate, kS32);
  } else {
    d.read(*size, kB32);
  }
  if (d.take_cache_hints()) d.next();
  m.strict = low_bits(d.in.size());
  if (stores) {
    m.space = Space::global;
    m.traffic = Traffic::store;
  }
  m.effect = stores ? run_bulk_store : from == Space::global ? run_bulk_load : run_bulk_between_blocks;
}

void decode_commit(Decoder& d) {
  d.instruction.effect = [](Warp& warp, const Instruction&, Mask active) {
    for (BulkStores& stores : warp.proxy.bulk_stores) stores.groups.commit(active);
  };
}

void run_wait(Warp& warp, const Instruction& m, Mask active) {
  for (BulkStores& stores : std::span(warp.proxy.bulk_stores, m.mode)) {
    warp.wait_until(stores.groups.wait(active, m.size));
    for (u32 lane : LanesOf{active & nonzero_lanes(stores.agents)}) {
      warp.knowledge.learn(stores.agents[lane], stores.groups.completed[lane], only(lane));
      warp.cluster.note_waited(stores.agents[lane], stores.groups.completed[lane]);
    }
  }
}

void decode_wait(Decoder& d) {
  d.instruction.mode = d.take("read") ? 1 : 2;
  d.instruction.size = d.next_integer();
  d.instruction.effect = run_wait;
}

constexpr Opcode kOpcodes[] = {
    {"cp.async.bulk", decode_bulk},
    {"cp.reduce.async.bulk", decode_bulk},
    {"cp.async.bulk.commit_group", decode_commit},
    {"cp.async.bulk.wait_group", decode_wait},
};

}  // namespace

Opcodes bulk_copy_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
