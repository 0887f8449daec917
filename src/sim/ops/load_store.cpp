// ld, st, atom and red.
#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/reduction.h"

namespace pysuper::sim {
namespace {

// Orders an atomic or volatile access. `seen` is what it read, if anything.
void synchronize(Warp& warp, const Instruction& m, Addresses keys, Mask active, const Payload* seen,
                 bool writes) {
  for (u64& key : keys) {
    if (space_of(key) == Space::shared) key = ~(u64{warp.cluster.id()} << 32 | u32(key));
  }
  warp.knowledge.synchronize(m, keys.data(), active, seen, writes);
  if (!seen || m.out.empty()) return;
  u64 signature = active;
  for (u32 lane : LanesOf{active}) {
    u64 value = 0;
    std::memcpy(&value, seen->bytes[lane], std::min(m.size, 8u));
    signature = (std::rotl(signature, 23) ^ keys[lane] ^ std::rotl(value, 31)) * 0x9e3779b97f4a7c15;
  }
  warp.poll(m, signature);
}

void deliver(Warp& warp, const Instruction& m, std::span<const RowId> rows, Mask active,
             const Payload& payload, bool from_global) {
  scatter(payload, m.type, warp.registers, rows, active);
  if (!from_global) return;
  for (RowId row : rows) warp.registers.state(row).ready = warp.round_trips + 1;
}

void run_load(Warp& warp, const Instruction& m, Mask active) {
  const Access access(warp, m, {.strong = m.order != Order::weak});
  const Addresses addresses = addresses_of(warp, m, m.space);
  Payload payload;
  deliver(warp, m, m.out, active, payload, load(access, m.space, addresses, active, m.size, payload));
  if (access.use.strong) synchronize(warp, m, addresses, active, &payload, false);
}

void run_load_parameter(Warp& warp, const Instruction& m, Mask active) {
  const u8* value = warp.cluster.launch.parameters.data() + m.offsets[0];
  for (u32 row = 0; row < m.out.size(); ++row) {
    warp.registers.write(m.out[row], broadcast(load_as<u32>(value + 4 * row)), active);
  }
}

void run_store(Warp& warp, const Instruction& m, Mask active) {
  const Access access(warp, m, {.writes = true, .strong = m.order != Order::weak});
  const Addresses addresses = addresses_of(warp, m, m.space);
  Payload payload;
  gather(warp.registers, m.in.subspan(2), m.type, payload);
  store(access, m.space, addresses, active, m.size, payload);
  if (access.use.strong) synchronize(warp, m, addresses, active, nullptr, true);
}

// Blackwell's 32-byte vectors, as two halves that share their sectors.
template <bool kWrites>
void run_in_halves(Warp& warp, const Instruction& m, Mask active) {
  const Addresses addresses = addresses_of(warp, m, m.space);
  for (u32 lane : LanesOf{active})
    Access(warp, m, {.writes = kWrites}).check_alignment(lane, addresses[lane], m.size);
  const auto rows = kWrites ? m.in.subspan(2) : m.out;
  const Access access(warp, m, {.writes = kWrites});
  const u64 sectors_before = warp.counters.global_sectors;
  for (u32 half = 0; half < 2; ++half) {
    Addresses shifted = addresses;
    for (u64& address : shifted) address += half * kWidestAccess;
    const auto own = rows.subspan(half * rows.size() / 2, rows.size() / 2);
    Payload payload;
    warp.counters.global_sectors = sectors_before;
    if (kWrites) {
      gather(warp.registers, own, m.type, payload);
      store(access, m.space, shifted, active, kWidestAccess, payload);
    } else {
      deliver(warp, m, own, active, payload, load(access, m.space, shifted, active, kWidestAccess, payload));
    }
  }
}

// st.bulk. The inputs are the address and the size.
void run_fill_with_zeros(Warp& warp, const Instruction& m, Mask active) {
  constexpr u8 kZeros[8] = {};
  const Access access(warp, m, {.writes = true});
  const Addresses addresses = addresses_of(warp, m, Space::shared);
  for (u32 lane : LanesOf{active}) {
    const u32 size = warp.registers[m.in[2]][lane];
    access.check_alignment(lane, addresses[lane], sizeof kZeros);
    if (size % sizeof kZeros)
      warp.fault(Defect::misaligned, m, lane, {"its size, ", size, ", is not a multiple of 8"});
    const auto [block, offset] = locate_shared(access, lane, addresses[lane]);
    for (u32 at = 0; at < size; at += sizeof kZeros)
      block.shared.write(access, lane, offset + at, sizeof kZeros, kZeros);
  }
}

void run_atomic(Warp& warp, const Instruction& m, Mask active) {
  const Access access(warp, m, {.writes = true, .strong = true});
  const Addresses addresses = addresses_of(warp, m, m.space);
  const bool compares = m.mode == kCompareAndSwap;
  const auto rows = m.in.subspan(2);
  Payload operands, replacements, before;
  gather(warp.registers, rows.first(rows.size() >> compares), m.type, operands);
  if (compares) gather(warp.registers, rows.last(rows.size() / 2), m.type, replacements);
  const bool in_global =
      update(access, m.space, addresses, active, m.size, before, [&](u32 lane, u8* value, Bytes undefined) {
        if (!compares) {
          reduce(Reduction(m.mode), m.type, value, operands.bytes[lane], m.size);
        } else if (!differing_bytes(value, operands.bytes[lane], m.size)) {
          copy_small(value, replacements.bytes[lane], m.size);
        }
        const bool spoiled =
            (undefined && m.mode != kExchange) || has(operands.spoiled | replacements.spoiled, lane);
        return spoiled ? Bytes(low_bits(m.size)) : 0;
      });
  deliver(warp, m, m.out, active, before, in_global);
  synchronize(warp, m, addresses, active, &before, true);
}

// Takes the modifiers that all four share, and returns the length of the vector.
u32 take_access(Decoder& d, Order fallback, Traffic traffic) {
  Instruction& m = d.instruction;
  m.traffic = traffic;
  m.space = d.take_space();
  d.take_order(fallback);
  const u32 count = d.take_vector();
  m.type = d.take_type();
  m.size = count * m.type.bytes();
  const bool may_be_wide = traffic != Traffic::update && m.order == Order::weak &&
                           (m.space == Space::global || m.space == Space::generic);
  d.require(m.type.width >= 8 && m.size <= kWidestAccess << may_be_wide);
  if (m.order != Order::weak && (m.space == Space::global || m.space == Space::generic)) {
    d.linker.kernel().orders_blocks = true;
  }
  return count;
}

// Returns whether the address is that of a kernel parameter, by name.
bool read_place(Decoder& d) {
  const auto named = d.read_address(d.next());
  // The parameters of calls live in local memory.
  if (d.instruction.space == Space::param && (named ? named != Space::param : d.linker.routine() != 0)) {
    d.instruction.space = Space::local;
  }
  return named == Space::param && d.instruction.space == Space::param;
}

void read_elements(Decoder& d, u32 count) {
  for (const Operand& each : d.next_vector(count)) d.read(each, d.instruction.type);
}

void write_elements(Decoder& d, u32 count) {
  for (const Operand& each : d.next_vector(count)) d.write(each, d.instruction.type);
}

void skip_cache_policy(Decoder& d) {
  if (d.take_cache_hints()) d.next();
}

void decode_load(Decoder& d) {
  Instruction& m = d.instruction;
  d.take("nc");
  write_elements(d, take_access(d, Order::weak, Traffic::load));
  const bool is_plain_parameter = read_place(d) && m.type.bytes() >= 4 && m.offsets[0] >= 0 &&
                                  m.offsets[0] % m.size == 0 &&
                                  m.offsets[0] <= s64{d.linker.kernel().parameter_bytes} - m.size;
  m.effect = is_plain_parameter       ? run_load_parameter
             : m.size > kWidestAccess ? run_in_halves<false>
                                      : run_load;
  skip_cache_policy(d);
}

void decode_store(Decoder& d) {
  const u32 count = take_access(d, Order::weak, Traffic::store);
  read_place(d);
  read_elements(d, count);
  skip_cache_policy(d);
  d.instruction.effect = d.instruction.size > kWidestAccess ? run_in_halves<true> : run_store;
}

void decode_fill(Decoder& d) {
  d.take("weak");
  d.instruction.space = d.take_space();
  d.read_address(d.next());
  d.read_strictly(kB32);
  d.require(d.next_integer() == 0, "it can only store zeros");
  d.instruction.effect = run_fill_with_zeros;
}

void decode_atomic(Decoder& d) {
  const u32 count = take_access(d, Order::relaxed, Traffic::update);
  d.instruction.mode = take_reduction(d, d.instruction.type);
  if (d.name() == "atom") write_elements(d, count);
  read_place(d);
  read_elements(d, count);
  if (d.instruction.mode == kCompareAndSwap) read_elements(d, count);
  skip_cache_policy(d);
  d.instruction.effect = run_atomic;
}

constexpr Opcode kOpcodes[] = {
    {"ld", decode_load},     {"ldu", decode_load},   {"st", decode_store},
    {"atom", decode_atomic}, {"red", decode_atomic}, {"st.bulk", decode_fill},
};

}  // namespace

Opcodes load_store_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
