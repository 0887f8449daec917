// mov, and the instructions that move an address between state spaces.
#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

void copy_rows(Modifiers m, Row* rows) {
  for (u32 row = 0; row < m.out.size(); ++row) rows[m.out[row]] = rows[m.in[row]];
}

// Elements of `m.size` bits, from the low end up.
void pack_rows(Modifiers m, Row* rows) {
  const u32 per_row = m.in.size() / m.out.size(), mask = low_bits(m.size);
  for (u32 row = 0; row < m.out.size(); ++row) {
    Row packed{};
    for (u32 part = 0; part < per_row; ++part) {
      const Row& element = rows[m.in[row * per_row + part]];
      for (u32 lane = 0; lane < kLanes; ++lane) packed[lane] |= (element[lane] & mask) << part * m.size;
    }
    rows[m.out[row]] = packed;
  }
}

void unpack_rows(Modifiers m, Row* rows) {
  const u32 per_row = m.out.size() / m.in.size(), mask = low_bits(m.size), bits = m.size;
  for (u32 row = 0; row < m.in.size(); ++row) {
    const Row packed = rows[m.in[row]];
    for (u32 part = 0; part < per_row; ++part) {
      Row& element = rows[m.out[row * per_row + part]];
      for (u32 lane = 0; lane < kLanes; ++lane) element[lane] = packed[lane] >> part * bits & mask;
    }
  }
}

bool is_vector(const Operand& operand) {
  return operand.kind == Operand::Kind::vector && operand.items.size() > 1;
}

// Lets the pointer analysis see that the address of a kernel parameter is taken.
void note_parameter(Decoder& d, const Operand& source) {
  if (source.kind != Operand::Kind::name || source.name.starts_with('%')) return;
  if (d.resolve(source).space == Space::param) d.instruction.space = Space::param;
}

void decode_move(Decoder& d) {
  const Type type = d.take_type();
  const Operand &to = d.next(), &from = d.next();
  d.instruction.compute = copy_rows;
  d.instruction.copies = true;
  if (!is_vector(to) && !is_vector(from)) {
    d.write(to, type);
    d.read_data(from, type);
    return note_parameter(d, from);
  }
  const std::vector<Operand>& parts = is_vector(to) ? to.items : from.items;
  d.require((parts.size() == 2 || parts.size() == 4) && type.bits() >= 8 * parts.size());
  const Type part{Family::bits, u8(d.instruction.size = type.bits() / parts.size())};
  d.instruction.waits = false;
  if (is_vector(to)) {
    for (const Operand& each : parts) d.write(each, part);
    d.read_data(from, type);
    if (part.width < 32) d.instruction.compute = unpack_rows;
  } else {
    d.write(to, type);
    for (const Operand& each : parts) d.read_data(each, part);
    if (part.width < 32) d.instruction.compute = pack_rows;
  }
}

void decode_convert_address(Decoder& d) {
  const bool to_space = d.take("to");
  const Space space = d.take_space();
  d.require(d.take_type().bits() == 64 && space != Space::generic);
  d.write(kB64);
  note_parameter(d, d.peek());
  d.read(kB64);
  d.read_constant((to_space ? -window_of(space) : window_of(space)) >> 32);
  d.compute(lanewise([](u32 low, u32 high, u32 window) { return Results<2>{low, high + window}; }));
}

void decode_is_in_space(Decoder& d) {
  d.instruction.mode = static_cast<u8>(d.take_space());
  d.write(kPred);
  d.read(kB64);
  d.compute(lanewise([](Modifiers m, u64 address) { return space_of(address) == Space(m.mode); }));
}

// The same place in the shared memory of another block of the cluster.
void decode_map_address(Decoder& d) {
  d.take_space();
  const Type type = d.take_type();
  d.write(type);
  d.read(type);
  d.read(kB32);
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](T address, u32 rank) -> T { return in_block(address, rank); });
  }));
}

void decode_rank_of_address(Decoder& d) {
  d.take_space();
  const Type type = d.take_type();
  d.write(kB32);
  d.read(type);
  d.compute(by_rows(
      type, []<class T>(T) { return lanewise([](T address) { return u32(address) >> kRankShift; }); }));
}

// Cache policies are opaque, and nothing here reads one.
void decode_create_policy(Decoder& d) {
  d.write(d.take_type());
  d.ignore_rest();
  for (u32 row = 0; row < d.out.size(); ++row) d.read_constant(0);
  d.instruction.compute = copy_rows;
}

constexpr Opcode kOpcodes[] = {
    {"mov", decode_move},
    {"cvta", decode_convert_address},
    {"isspacep", decode_is_in_space},
    {"mapa", decode_map_address},
    {"getctarank", decode_rank_of_address},
    {"createpolicy", decode_create_policy},
};

}  // namespace

Opcodes move_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
