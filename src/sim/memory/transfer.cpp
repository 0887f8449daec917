#include "sim/memory/transfer.h"

namespace pysuper::sim {
namespace {

constexpr u32 kBanks = 32, kBankBytes = 4;

// Calls `visit(space, lanes)` for each space that the addresses are in.
template <class Visit>
void by_space(Space space, const Addresses& addresses, Mask lanes, Visit visit) {
  if (space != Space::generic) return visit(space, lanes);
  while (lanes) {
    const Space first = space_of(addresses[first_lane(lanes)]);
    Mask same = 0;
    for (u32 lane : LanesOf{lanes}) same |= Mask{space_of(addresses[lane]) == first} << lane;
    visit(first, same);
    lanes &= ~same;
  }
}

// The most distinct `units` that fall in one of `slots` sets of banks.
u32 passes(const Row& units, Mask lanes, u32 slots) {
  Mask taken = 0, again = 0;
  for (u32 lane : LanesOf{lanes}) {
    const Mask slot = only(units[lane] & (slots - 1));
    again |= taken & slot;
    taken |= slot;
  }
  if (!again) return 1;
  u32 distinct[kBanks][kLanes];
  u8 counts[kBanks] = {};
  for (u32 lane : LanesOf{lanes}) {
    const u32 slot = units[lane] & (slots - 1);
    u32* const end = distinct[slot] + counts[slot];
    if (std::find(distinct[slot], end, units[lane]) == end) distinct[slot][counts[slot]++] = units[lane];
  }
  return std::ranges::max(counts);
}

void count_wavefronts(BlockCounters& counters, const Addresses& addresses, Mask lanes, u32 size) {
  const u32 shift = std::countr_zero(std::max(size, kBankBytes)), together = kBanks * kBankBytes >> shift;
  Row units;
  for (u32 lane = 0; lane < kLanes; ++lane) units[lane] = u32(addresses[lane]) >> shift;
  for (u32 first = 0; first < kLanes; first += together) {
    const Mask served = lanes & low_bits(together) << first;
    if (!served) continue;
    counters.shared_wavefronts += passes(units, served, together);
    ++counters.ideal_shared_wavefronts;
  }
}

void check_alignment(const Access& access, const Addresses& addresses, Mask lanes, u32 size) {
  u64 any = 0;
  for (u64 address : addresses) any |= address;
  if (!(any & (size - 1))) return;
  for (u32 lane : LanesOf{lanes}) access.check_alignment(lane, addresses[lane], size);
}

// Calls `move(port, buffer, lane)` for each lane.
template <class Move>
void through_global(const Access& access, const Addresses& addresses, Mask lanes, u32 size, Move move) {
  GlobalMemory& memory = access.warp.cluster.launch.global;
  GlobalMemory::Port port(memory, access);
  for (u32 lane : LanesOf{lanes}) {
    Buffer& buffer = memory.find(access, lane, addresses[lane], size);
    buffer.mark_sector(addresses[lane], access.use.writes);
    move(port, buffer, lane);
  }
  BlockCounters& counters = access.warp.counters;
  count_sectors(access.warp, addresses, lanes,
                !access.use.writes || access.instruction.traffic == Traffic::update);
  (access.use.writes ? counters.global_store_bytes : counters.global_load_bytes) +=
      std::popcount(lanes) * size;
}

// The offset of an access to a space that no other thread writes.
u64 offset_in(const Access& access, u32 lane, u64 address, u32 size, Space space, u64 space_bytes) {
  const u64 offset = address - window_of(space);
  if (offset >= space_bytes || size > space_bytes - offset) {
    access.fault(Defect::out_of_bounds, lane, address,
                 {"is outside the ", space_bytes, " bytes of that space"});
  }
  return offset;
}

// Those in another block come out beyond all shared memory.
Row shared_offsets(const Access& access, const Addresses& addresses) {
  const u32 base = access.warp.block.rank << kRankShift;
  Row offsets;
  for (u32 lane = 0; lane < kLanes; ++lane) offsets[lane] = addresses[lane] ^ base;
  return offsets;
}

void load_shared(const Access& access, const Addresses& addresses, Mask lanes, u32 size, Payload& into) {
  count_wavefronts(access.warp.counters, addresses, lanes, size);
  if (size == kWidestAccess)
    lanes =
        access.warp.block.shared.read_quickly(access, shared_offsets(access, addresses), lanes, into.bytes);
  if (!lanes) return;
  // Neighbours that read the same bytes are checked as one.
  Mask repeats = 0;
  if (access.knowledge->is_uniform()) {
    for (u32 lane = 1; lane < kLanes; ++lane)
      repeats |= kLaneBits[lane] & -u32{addresses[lane] == addresses[lane - 1]};
    repeats &= lanes & lanes << 1;
  }
  for (u32 first : LanesOf{lanes & ~repeats}) {
    const u32 count = 1 + std::countr_one(u64{repeats} >> first >> 1);
    const auto [block, offset] = locate_shared(access, first, addresses[first]);
    const Bytes undefined = block.shared.read(access, low_bits(count) << first, offset, size);
    for (u32 lane = first; lane < first + count; ++lane) {
      copy_small(into.bytes[lane], block.shared.data() + offset, size);
      into.spoil(lane, undefined);
    }
  }
}

void load_private(const Access& access, Space space, const Addresses& addresses, Mask lanes, u32 size,
                  Payload& into) {
  const LaunchState& launch = access.warp.cluster.launch;
  for (u32 lane : LanesOf{lanes}) {
    const Stack& stack = access.warp.stacks[lane];
    const std::vector<u8>& memory = space == Space::local   ? stack.bytes
                                    : space == Space::param ? launch.parameters
                                                            : launch.kernel.constant_bank;
    const u64 offset = offset_in(access, lane, addresses[lane], size, space, memory.size());
    copy_small(into.bytes[lane], &memory[offset], size);
    if (space != Space::local) continue;
    for (u32 byte = 0; byte < size; ++byte) into.spoil(lane, stack.undefined[offset + byte] << byte);
  }
}

void store_local(const Access& access, const Addresses& addresses, Mask lanes, u32 size,
                 const Payload& from) {
  for (u32 lane : LanesOf{lanes}) {
    Stack& stack = access.warp.stacks[lane];
    const u64 offset = offset_in(access, lane, addresses[lane], size, Space::local, stack.bytes.size());
    copy_small(&stack.bytes[offset], from.bytes[lane], size);
    for (u32 byte = 0; byte < size; ++byte)
      stack.undefined[offset + byte] = has(from.undefined_in(lane), byte);
  }
}

[[noreturn]] void refuse_space(const Access& access, const Addresses& addresses, Mask lanes) {
  const u32 lane = first_lane(lanes);
  access.fault(Defect::out_of_bounds, lane, addresses[lane],
               {"is in a space that this instruction cannot write"});
}

template <class Element>
void gather_row(const Row& row, u32 offset, Payload& into) {
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const Element element = row[lane];
    std::memcpy(into.bytes[lane] + offset, &element, sizeof element);
  }
}

template <class Element>
Row scatter_row(const Payload& from, u32 offset) {
  Row row;
  for (u32 lane = 0; lane < kLanes; ++lane) row[lane] = load_as<Element>(from.bytes[lane] + offset);
  return row;
}

}  // namespace

PYSUPER_VECTORIZED Addresses addresses_of(Warp& warp, const Instruction& instruction, Space space, u32 first,
                                          u32 which) {
  const Row &low = warp.registers[instruction.in[first]], &high = warp.registers[instruction.in[first + 1]];
  const bool is_wide = space == Space::generic || space == Space::global;
  const u64 kept = is_wide ? ~u64{0} : low_bits(32), window = window_of(space),
            offset = instruction.offsets[which];
  Addresses addresses;
  for (u32 lane = 0; lane < kLanes; ++lane)
    addresses[lane] = window + (((u64{high[lane]} << 32 | low[lane]) + offset) & kept);
  return addresses;
}

Block& block_of_rank(const Access& access, u32 lane, u64 address, u32 rank) {
  const auto& blocks = access.warp.cluster.blocks;
  if (rank >= blocks.size())
    access.fault(Defect::out_of_bounds, lane, address, {"is outside the cluster's shared memory"});
  if (blocks[rank]->has_exited())
    access.fault(Defect::out_of_bounds, lane, address, {"is in a block that has exited"});
  return *blocks[rank];
}

void count_sectors(Warp& warp, std::span<const u64> sectors, bool reads) {
  warp.counters.global_sectors += sectors.size();
  if (const auto& l2 = warp.cluster.launch.l2) [[unlikely]]
    l2->record(warp.cluster.trace, sectors, warp.round_trips, reads);
}

void count_sectors(Warp& warp, const Addresses& addresses, Mask lanes, bool reads) {
  u64 sectors[kLanes], last = 0, highest = 0;
  u32 count = 0;
  for (u32 lane : LanesOf{lanes}) {
    const u64 sector = addresses[lane] / kSectorBytes;
    const bool is_new = sector > highest ||
                        (sector != last && std::find(sectors, sectors + count, sector) == sectors + count);
    sectors[count] = last = sector;
    count += is_new;
    highest = std::max(highest, sector);
  }
  count_sectors(warp, {sectors, count}, reads);
}

bool load(const Access& access, Space named, const Addresses& addresses, Mask all, u32 size, Payload& into) {
  check_alignment(access, addresses, all, size);
  bool any_global = false;
  by_space(named, addresses, all, [&](Space space, Mask lanes) {
    if (space == Space::shared) return load_shared(access, addresses, lanes, size, into);
    if (space != Space::global) return load_private(access, space, addresses, lanes, size, into);
    any_global = true;
    through_global(access, addresses, lanes, size, [&](GlobalMemory::Port& port, Buffer& buffer, u32 lane) {
      port.read(buffer, lane, addresses[lane], size, into.bytes[lane]);
    });
  });
  return any_global;
}

void store(const Access& access, Space named, const Addresses& addresses, Mask all, u32 size,
           const Payload& from) {
  check_alignment(access, addresses, all, size);
  by_space(named, addresses, all, [&](Space space, Mask lanes) {
    if (space == Space::local) return store_local(access, addresses, lanes, size, from);
    if (space == Space::global) {
      return through_global(access, addresses, lanes, size,
                            [&](GlobalMemory::Port& port, Buffer& buffer, u32 lane) {
                              access.require_defined(lane, addresses[lane], from.undefined_in(lane));
                              port.write(buffer, lane, addresses[lane], size, from.bytes[lane]);
                            });
    }
    if (space != Space::shared) refuse_space(access, addresses, lanes);
    count_wavefronts(access.warp.counters, addresses, lanes, size);
    if (size == kWidestAccess && !from.spoiled)
      lanes = access.warp.block.shared.write_quickly(access, shared_offsets(access, addresses), lanes,
                                                     from.bytes);
    for (u32 lane : LanesOf{lanes}) {
      const auto [block, offset] = locate_shared(access, lane, addresses[lane]);
      block.shared.write(access, lane, offset, size, from.bytes[lane], from.undefined_in(lane));
    }
  });
}

bool update(const Access& access, Space named, const Addresses& addresses, Mask all, u32 size,
            Payload& before, const Change& change) {
  check_alignment(access, addresses, all, size);
  u8 value[kWidestAccess];
  const auto changed = [&](u32 lane, const u8* old, Bytes undefined) {
    copy_small(before.bytes[lane], old, size);
    before.spoil(lane, undefined);
    copy_small(value, old, size);
    return change(lane, value, undefined);
  };
  bool any_global = false;
  by_space(named, addresses, all, [&](Space space, Mask lanes) {
    if (space == Space::global) {
      any_global = true;
      access.warp.counters.global_load_bytes += std::popcount(lanes) * size;
      return through_global(
          access, addresses, lanes, size, [&](GlobalMemory::Port& port, Buffer& buffer, u32 lane) {
            buffer.mark_sector(addresses[lane], false);
            access.require_defined(lane, addresses[lane], changed(lane, buffer.at(addresses[lane]), 0));
            port.write(buffer, lane, addresses[lane], size, value);
          });
    }
    if (space != Space::shared) refuse_space(access, addresses, lanes);
    count_wavefronts(access.warp.counters, addresses, lanes, size);
    for (u32 lane : LanesOf{lanes}) {
      const auto [block, offset] = locate_shared(access, lane, addresses[lane]);
      const Bytes undefined = block.shared.undefined_at(access, lane, offset, size);
      block.shared.write(access, lane, offset, size, value,
                         changed(lane, block.shared.data() + offset, undefined));
    }
  });
  return any_global;
}

void gather(Registers& registers, std::span<const RowId> rows, Type type, Payload& into) {
  const u32 size = std::min(type.bytes(), 4u);
  const auto move = size == 4 ? gather_row<u32> : size == 2 ? gather_row<u16> : gather_row<u8>;
  for (u32 index = 0; index < rows.size(); ++index) {
    move(registers[rows[index]], index * size, into);
    const Mask spoiled = registers.state(rows[index]).undefined & registers.alive;
    if (!spoiled) continue;
    const Row bits = registers.undefined_bits(rows[index]);
    for (u32 lane : LanesOf{spoiled})
      into.spoil(lane, (bits_to_bytes(bits[lane]) & low_bits(size)) << index * size);
  }
}

void scatter(const Payload& from, Type type, Registers& registers, std::span<const RowId> rows, Mask lanes) {
  const u32 size = std::min(type.bytes(), 4u);
  const auto move = size == 4   ? scatter_row<u32>
                    : size == 2 ? (type.is_signed() ? scatter_row<s16> : scatter_row<u16>)
                                : (type.is_signed() ? scatter_row<s8> : scatter_row<u8>);
  for (u32 index = 0; index < rows.size(); ++index) {
    const Row row = move(from, index * size);
    if (!from.spoiled) {
      registers.write(rows[index], row, lanes);
      continue;
    }
    Row bits{};
    for (u32 lane : LanesOf{from.spoiled}) {
      bits[lane] = extend(bytes_to_bits(from.undefined[lane] >> index * size), {type.family, u8(8 * size)});
    }
    registers.write(rows[index], row, lanes, bits);
  }
}

}  // namespace pysuper::sim
