// The instructions with which a kernel writes a tensor map of its own.
#include "sim/tensor_map.h"

#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

enum Field : u8 { kAddress, kRank, kType, kSwizzle, kInterleave, kFill, kBox, kShape, kStride, kStep };

// In the order of CUtensorMapDataType.
constexpr std::string_view kElementTypes[] = {"u8",  "u16", "u32", "s32",  "u64", "s64", "f16",
                                              "f32", "f32", "f64", "bf16", "f32", "f32"};

void set_field(Warp& warp, const Instruction& m, u32 lane, TensorMap& map) {
  const u32 axis = warp.registers[m.in[2]][lane];
  const u64 value = warp.registers.wide(m.in.subspan(3), lane);
  const auto require = [&](bool holds) {
    if (!holds)
      warp.fault(Defect::none, m, lane, {"the executor's tensor maps cannot take ", value, " there"});
  };
  require(axis + u64{m.mode == kStride} < TensorMap::kMostAxes);
  map.signature = TensorMap::kSignature;
  switch (m.mode) {
    case kAddress: map.address = value; break;
    case kRank: map.rank = value + 1; break;
    case kSwizzle: map.swizzle = value ? 16 << value % 4 : 0; break;
    case kBox: map.box[axis] = value; break;
    case kShape: map.shape[axis] = value; break;
    case kStride: map.strides[axis + 1] = value; break;
    case kType:
      require(value < std::size(kElementTypes));
      std::ranges::fill(map.type, 0);
      std::ranges::copy(kElementTypes[value], map.type);
      map.strides[0] = type_named(kElementTypes[value])->bytes();
      break;
    default: require(value == (m.mode == kStep));
  }
}

// One thread moves a whole map, 16 bytes at a time. Its unwritten bytes count as zeros.
void move_map(const Access& access, Space space, u32 lane, u64 address, TensorMap& map) {
  access.check_alignment(lane, address, sizeof map);
  Addresses addresses{};
  for (u32 offset = 0; offset < sizeof map; offset += kWidestAccess) {
    u8* const piece = reinterpret_cast<u8*>(&map) + offset;
    Payload payload;
    addresses[lane] = address + offset;
    std::memcpy(payload.bytes[lane], piece, kWidestAccess);
    if (access.use.writes) {
      store(access, space, addresses, only(lane), kWidestAccess, payload);
    } else {
      load(access, space, addresses, only(lane), kWidestAccess, payload);
      std::memcpy(piece, payload.bytes[lane], kWidestAccess);
    }
  }
}

void run_replace(Warp& warp, const Instruction& m, Mask active) {
  const Addresses addresses = addresses_of(warp, m, m.space);
  // Threads that all set one field to one value do not race.
  for (u32 lane : LanesOf{active}) {
    TensorMap map{};
    move_map(Access(warp, m, {.strong = true}), m.space, lane, addresses[lane], map);
    set_field(warp, m, lane, map);
    move_map(Access(warp, m, {.writes = true, .strong = true}), m.space, lane, addresses[lane], map);
  }
}

void decode_replace(Decoder& d) {
  Instruction& m = d.instruction;
  m.mode = d.take_one({"global_address", "rank", "elemtype", "swizzle_mode", "interleave_layout", "fill_mode",
                       "box_dim", "global_dim", "global_stride", "element_stride"});
  d.take_one({"b1024"});
  m.space = d.take_space();
  m.traffic = Traffic::store;
  d.read_address(d.next());
  m.mode >= kBox ? d.read(kB32) : d.read_constant(0);
  d.read(d.take_one({"b32", "b64"}) ? kB64 : kB32);
  d.in.resize(5, d.linker.constant(0));
  m.strict = low_bits(d.in.size());
  m.effect = run_replace;
}

void run_publish(Warp& warp, const Instruction& m, Mask active) {
  const u32 lane = first_lane(active);
  TensorMap map{};
  move_map(Access(warp, m, {}), Space::shared, lane, addresses_of(warp, m, Space::shared, 2, 1)[lane], map);
  move_map(Access(warp, m, {.writes = true}), m.space, lane, addresses_of(warp, m, m.space)[lane], map);
}

void decode_publish(Decoder& d) {
  d.instruction.space = Space::global;
  d.instruction.traffic = Traffic::store;
  d.read_address(d.next());
  d.read_address(d.next());
  d.require(d.next_integer() == sizeof(TensorMap), "a tensor map has 128 bytes");
  d.ignore_rest();
  d.needs_whole_warp();
  d.instruction.effect = run_publish;
}

constexpr Opcode kOpcodes[] = {{"tensormap.replace.tile", decode_replace},
                               {"tensormap.cp_fenceproxy", decode_publish}};

}  // namespace

Opcodes tensor_map_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
