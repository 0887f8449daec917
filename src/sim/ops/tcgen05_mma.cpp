// tcgen05.mma: D = A * B + D, with D in tensor memory. Types and sizes come at run time, in a descriptor.
// Each quadrant of tensor memory computes its own part of D. A block with 128 rows gives each 32 of them. One
// with 64 gives each 16, in half of its lanes; but in a pair, or under .ws, all the lanes work, and the
// quadrants split the columns as well. A quadrant takes its rows of A and all its scales from its own lanes,
// which is why kernels duplicate them. In a pair, each block holds its own rows of A and half of B.
#include <cmath>

#include "sim/ops/opcodes.h"
#include "sim/ops/tcgen05.h"
#include "sim/ops/tiles.h"

namespace pysuper::sim {
namespace {

// In the order of the modifiers in decode_product.
enum Kind : u8 { kHalves, kTensorFloats, kNarrowFloats, kIntegers, kScaledNarrow, kScaledFp4, kScaledNvFp4 };
enum Variant : u8 { kLeftInTensorMemory = 1, kWeightsStationary = 2 };
// After these come the two addresses of the scales, or the masks of the lanes to leave alone.
enum Input : u32 { kSum = 0, kLeft = 1, kRight = 3, kDescriptor = 5, kAccumulates = 6, kRest = 7 };
constexpr u32 kDepthBytes = 32, kMostScales = 4;

bool is_scaled(const Instruction& m) { return m.mode >= kScaledNarrow; }

struct Factor {
  Type type;
  bool negated, transposed;
  u32 first_scale;  // the byte of each word of scales
};

// What an instruction descriptor says.
struct Product {
  Factor left, right;
  Type sum, scale;
  bool saturates;
  u32 rows, columns, depth;  // the rows are one block's
};

std::optional<Type> operand_type(u8 kind, u32 code) {
  using enum Family;
  constexpr std::optional<Type> kNarrow[8] = {Type{e4m3, 8}, Type{e5m2, 8}, {},
                                              Type{e2m3, 8}, Type{e3m2, 8}, Type{e2m1, 8}};
  switch (kind) {
    case kHalves: return code < 2 ? std::optional(code ? kBF16 : kF16) : std::nullopt;
    case kTensorFloats: return code == 2 ? std::optional(kTF32) : std::nullopt;
    case kIntegers: return code < 2 ? std::optional(Type{code ? signed_int : unsigned_int, 8}) : std::nullopt;
    case kNarrowFloats:
    case kScaledNarrow: return kNarrow[code];
    default: return code == 1 ? std::optional(kE2M1) : std::nullopt;
  }
}

bool is_valid_shape(const Instruction& m, const Product& product) {
  const u32 rows = product.rows, columns = product.columns;
  if (m.variant & kWeightsStationary)
    return (rows == 32 || rows == 64 || rows == 128) && (columns == 64 || columns == 128 || columns == 256);
  const bool takes_64_rows = !is_scaled(m) || m.blocks == 2;
  const bool is_coarse = (product.right.transposed && product.right.type.width == 8) ||
                         (m.mode == kIntegers && (m.blocks == 2 || columns > 32));
  return (rows == 128 || (rows == 64 && takes_64_rows)) && columns - 1 < 256 &&
         columns % (m.blocks * (is_coarse ? 16 : 8)) == 0;
}

u32 reserved_bits(const Instruction& m) {
  return is_scaled(m) ? 0b11 | 1 << 3 | 1 << 6 | 0b111 << 24 | 1u << 31 : 1 << 6 | 1 << 23 | 1 << 29;
}

Product read_descriptor(const Issue& issue, const Instruction& m) {
  const u32 bits = issue.input(kDescriptor);
  const auto field = [&](u32 shift, u32 width) -> u32 { return bits >> shift & low_bits(width); };
  const auto require = [&](bool holds, std::string_view problem) {
    issue.require(holds, {"its instruction descriptor, ", hex(bits), ", ", problem});
  };
  require(!field(2, 1), "asks for a sparse product, which is not supported");
  require(m.mode < kScaledFp4 || !field(31, 1), "asks for a depth of 96, which is not supported");
  require(!(bits & reserved_bits(m)), "sets a reserved bit");
  const auto left = operand_type(m.mode, field(7, 3)), right = operand_type(m.mode, field(10, 3));
  require(left && right, "names an operand type that this kind lacks");
  constexpr Type kSums[] = {kF16, kF32, kS32, kPred};
  const Product product{.left = {*left, bool(field(13, 1)), bool(field(15, 1)), field(29, 2)},
                        .right = {*right, bool(field(14, 1)), bool(field(16, 1)), field(4, 2)},
                        .sum = is_scaled(m) ? kF32 : kSums[field(4, 2)],
                        .scale = field(23, 1) ? kUE8M0 : kUE4M3,
                        .saturates = bool(field(3, 1)),
                        .rows = field(24, 5) * 16 / m.blocks,
                        .columns = field(17, 6) * 8,
                        .depth = 8 * kDepthBytes / left->width};
  require(is_scaled(m) || can_multiply(*left, *right, product.sum), "names types that cannot be multiplied");
  require(is_valid_shape(m, product), "names a shape that there is not");
  for (const Factor& factor : {product.left, product.right}) {
    require(!factor.transposed || m.mode < kScaledFp4, "transposes packed 4-bit elements");
    require(!factor.negated || m.mode != kIntegers, "negates integers");
    require(!is_scaled(m) || factor.first_scale % m.size == 0, "starts its scales at a misaligned byte");
  }
  require(!product.left.transposed || !(m.variant & kLeftInTensorMemory), "transposes A in tensor memory");
  require(!is_scaled(m) || product.scale == kUE8M0 || m.size == kMostScales, "names the wrong type of scale");
  return product;
}

// The rows of A, or the columns of B, each along the depth.
struct Matrix {
  Matrix(u32 rows, u32 depth) : depth(depth), values(rows * depth), undefined(rows) {}
  u32 depth;
  std::vector<float> values;
  std::vector<u8> undefined;
};

// The bits that an element takes in shared memory, if 16 of them are padded to 16 bytes; otherwise 8.
u32 padded_bits(Type type) {
  if (type.family == Family::e2m3 || type.family == Family::e3m2) return 6;
  return type.family == Family::e2m1 && type.width == 8 ? 4 : 8;
}

// Reads `count` rows from shared memory into those of the matrix from `first`, eight pieces at a time.
void read_operand(const Issue& issue, Block& block, u64 descriptor, const Factor& factor, u32 first,
                  u32 count, Matrix& into) {
  const SharedMatrix source(issue, block, descriptor);
  issue.require(!factor.transposed || source.has_wide_atoms() == (factor.type == kTF32),
                {"an MN-major operand takes the swizzle of 32-byte atoms if it is TF32, and only then"});
  const u32 bits = padded_bits(factor.type), per_piece = 8 * kWidestAccess / factor.type.width;
  for (u32 batch = 0; batch < 2 * count; batch += 8) {
    Row bytes;
    Bytes undefined[8];
    for (u32 slot = 0; slot < 8; ++slot) {
      const u32 at = batch + slot;
      const SharedMatrix::Piece piece = factor.transposed
                                            ? source.across_depth(at / into.depth, at % into.depth, 2 * bits)
                                            : source.along_depth(at / 2, at % 2, 2 * bits);
      u8* const to = reinterpret_cast<u8*>(&bytes[4 * slot]);
      std::memcpy(to, piece.bytes, kWidestAccess);
      for (u32 index = 0; bits < 8 && index < kWidestAccess; ++index)
        to[index] = padded_element(piece.bytes, index, bits);
      undefined[slot] = bits < 8 && piece.undefined ? low_bits(kWidestAccess) : piece.undefined;
    }
    if (!factor.transposed) {
      widen(bytes, factor.type, &into.values[first * into.depth + batch * per_piece]);
      for (u32 slot = 0; slot < 8; ++slot) into.undefined[first + (batch + slot) / 2] |= undefined[slot] != 0;
      continue;
    }
    float values[8 * kLanes];
    widen(bytes, factor.type, values);
    const u32 row = first + batch / into.depth * per_piece, k = batch % into.depth;
    for (u32 slot = 0; slot < 8; ++slot) {
      for (u32 index = 0; index < per_piece; ++index)
        into.values[(row + index) * into.depth + k + slot] = values[slot * per_piece + index];
      for (u32 byte : LanesOf{undefined[slot]}) into.undefined[row + byte / factor.type.bytes()] = true;
    }
  }
  count_operand_bytes(block, count * kDepthBytes);
}

struct alignas(64) Floats {
  float lane[kLanes];
};

// One quadrant's share of a product.
struct Share {
  u32 quadrant, first_row, first_column, columns;
  Mask lanes;
};

// A quadrant's rows of A, by lane, and their scales.
struct Left {
  Floats values[kDeepestTile]{}, scales[kMostScales];
  Mask undefined = 0;
};

void take_left(const Matrix& matrix, const Share& share, Left& into) {
  for (u32 lane : LanesOf{share.lanes}) {
    const u32 row = share.first_row + lane - first_lane(share.lanes);
    for (u32 k = 0; k < matrix.depth; ++k) into.values[k].lane[lane] = matrix.values[row * matrix.depth + k];
    into.undefined |= Mask{matrix.undefined[row]} << lane;
  }
}

void take_left(std::span<const TensorColumn> columns, Type type, Left& into) {
  const u32 per_word = 32 / type.width;
  for (u32 index = 0; index < columns.size(); ++index) {
    float values[8 * kLanes];
    widen(columns[index].values, type, values);
    for (u32 at = 0; at < kLanes * per_word; ++at)
      into.values[index * per_word + at % per_word].lane[at / per_word] = values[at];
    into.undefined |= columns[index].any_undefined();
  }
}

// The scales of 32 rows or columns, by lane. Returns the lanes in which one is undefined.
Mask take_scales(const TensorColumn& column, Type type, u32 first, std::span<Floats> into) {
  float values[4 * kLanes];
  widen(column.values, type, values);
  Mask undefined = 0;
  for (u32 index = 0; index < into.size(); ++index) {
    for (u32 lane = 0; lane < kLanes; ++lane) into[index].lane[lane] = values[4 * lane + first + index];
    undefined |= column.undefined[first + index];
  }
  return undefined;
}

using Doubles = std::array<double, kLanes>;

// Adds the scaled sum of `depth` products. A product of two operands is exact in float32.
PYSUPER_VECTORIZED void add_products(const Floats* __restrict left, const float* __restrict right, u32 depth,
                                     const Floats& scales, float scale, Doubles& __restrict sum) {
  Floats terms{};
  for (u32 k = 0; k < depth; ++k) {
    for (u32 lane = 0; lane < kLanes; ++lane) terms.lane[lane] += left[k].lane[lane] * right[k];
  }
  for (u32 lane = 0; lane < kLanes; ++lane) sum[lane] += double(terms.lane[lane]) * scales.lane[lane] * scale;
}

PYSUPER_VECTORIZED void add_truncating(const Doubles& terms, Floats& __restrict sum) {
  for (u32 lane = 0; lane < kLanes; ++lane) sum.lane[lane] = toward_zero(sum.lane[lane] + terms[lane]);
}

class Multiplier {
 public:
  explicit Multiplier(const Issue& issue)
      : issue_(issue),
        m_(issue.tensor.instruction),
        product_(read_descriptor(issue, m_)),
        sum_(issue.input(kSum)),
        accumulates_(issue.input(kAccumulates)),
        right_(product_.columns, product_.depth) {}

  void run() {
    const u32 columns = product_.columns / m_.blocks;
    for (u32 index = 0; index < m_.blocks; ++index) {
      read_operand(issue_, issue_.block(index), issue_.wide_input(kRight), product_.right, index * columns,
                   columns, right_);
    }
    if (product_.left.negated != product_.right.negated) {
      for (float& value : right_.values) value = -value;
    }
    for (u32 index = 0; index < m_.blocks; ++index) run_block(index);
  }

 private:
  Share share_of(u32 quadrant) const {
    const bool uses_half = product_.rows == 64 && m_.blocks == 1 && !(m_.variant & kWeightsStationary);
    issue_.require(sum_.lane == 0 || (uses_half && sum_.lane == kHalfLanes),
                   {"its accumulator cannot start at lane ", sum_.lane, " of tensor memory"},
                   Defect::misaligned);
    const u32 lanes = uses_half ? kHalfLanes : kLanes, down = product_.rows / lanes;
    const u32 columns = product_.columns * down / kQuadrants;
    return {quadrant, quadrant % down * lanes, quadrant / down * columns, columns,
            Mask(low_bits(lanes) << sum_.lane)};
  }

  void run_block(u32 index) {
    Block& block = issue_.block(index);
    const bool in_shared = !(m_.variant & kLeftInTensorMemory);
    Matrix matrix(in_shared ? product_.rows : 0, product_.depth);
    if (in_shared)
      read_operand(issue_, block, issue_.wide_input(kLeft), product_.left, 0, product_.rows, matrix);
    for (u32 quadrant = 0; quadrant < kQuadrants; ++quadrant) {
      const Share share = share_of(quadrant);
      Left left;
      if (in_shared) {
        take_left(matrix, share, left);
      } else {
        take_left(read_tensor(block, share, issue_.input(kLeft), 0, kDepthBytes / 4), product_.left.type,
                  left);
      }
      const bool has_masks = !is_scaled(m_) && m_.in.size() > kRest;
      const Mask written =
          share.lanes & ~(has_masks ? issue_.input(kRest + index * kQuadrants + quadrant) : 0);
      if (written) run_quadrant(block, share, written, left);
    }
    block.counters.tensor_flops += 2 * product_.rows * product_.columns * product_.depth;
  }

  std::span<const TensorColumn> read_tensor(Block& block, const Share& share, u32 bits, u32 offset,
                                            u32 count) const {
    const TensorAddress address(bits);
    issue_.require(address.lane == sum_.lane,
                   {"tensor memory address ", hex(bits), " is not in the lanes of its accumulator"},
                   Defect::misaligned);
    return block.tensor.use(issue_.tensor, false, share.quadrant, share.lanes, address.column + offset,
                            count);
  }

  // The scales of the 32 rows or columns from `first`.
  Mask read_scales(Block& block, const Share& share, bool of_right, u32 first, Floats* into) const {
    // CUTLASS leaves the first scale's byte in the top bits of the address too.
    const u32 address = issue_.input(kRest + of_right) & low_bits(30);
    return take_scales(read_tensor(block, share, address, first / kLanes, 1)[0], product_.scale,
                       (of_right ? product_.right : product_.left).first_scale, {into, m_.size});
  }

  void run_quadrant(Block& block, const Share& share, Mask written, Left& left) const {
    const auto columns =
        block.tensor.use(issue_.tensor, true, share.quadrant, written, sum_.column, share.columns);
    Floats scales[kMostScales];
    for (Floats* ones : {left.scales, scales}) std::ranges::fill(ones->lane, 1);
    if (is_scaled(m_)) left.undefined |= read_scales(block, share, false, share.first_row, left.scales);
    const u32 parts = is_scaled(m_) ? m_.size : 1, run = product_.depth / parts;
    Mask undefined_scales = 0;
    for (u32 index = 0; index < share.columns; ++index) {
      TensorColumn& column = columns[index];
      const float* const right = &right_.values[(share.first_column + index) * product_.depth];
      if (is_scaled(m_) && index % kLanes == 0)
        undefined_scales = read_scales(block, share, true, index, scales);
      Doubles terms{};
      for (u32 part = 0; part < parts; ++part) {
        add_products(left.values + part * run, right + part * run, run, left.scales[part],
                     scales[part].lane[index % kLanes], terms);
      }
      Floats total = addend(column.values);
      add_truncating(terms, total);
      const Row values = result(total, column.values);
      written == kAllLanes ? void(column.values = values) : blend(column.values, values, written);
      const bool spoiled =
          right_.undefined[share.first_column + index] || has(undefined_scales, index % kLanes);
      const Mask before =
          product_.sum == kF16 ? column.undefined[0] | column.undefined[1] : column.any_undefined();
      column.set_undefined(written, spoiled ? kAllLanes : left.undefined | (accumulates_ ? before : 0));
    }
  }

  // Integers are added afterwards: one instruction's sum of products is exact in float32, but theirs is not.
  Floats addend(const Row& before) const {
    if (!accumulates_ || product_.sum == kS32) return {};
    Floats values = std::bit_cast<Floats>(before);
    for (u32 lane = 0; product_.sum == kF16 && lane < kLanes; ++lane)
      values.lane[lane] = from_half(before[lane]);
    for (u32 lane = 0; m_.offsets[0] && lane < kLanes; ++lane) values.lane[lane] /= 1 << m_.offsets[0];
    return values;
  }

  Row result(const Floats& total, const Row& before) const {
    Row values = std::bit_cast<Row>(total);
    for (u32 lane = 0; product_.sum == kF16 && lane < kLanes; ++lane)
      values[lane] = to_half(total.lane[lane]);
    for (u32 lane = 0; product_.sum == kS32 && lane < kLanes; ++lane) {
      const s64 sum = s64(total.lane[lane]) + (accumulates_ ? s32(before[lane]) : 0);
      values[lane] = product_.saturates ? std::clamp<s64>(sum, INT32_MIN, INT32_MAX) : sum;
    }
    return values;
  }

  const Issue& issue_;
  const Instruction& m_;
  Product product_;
  TensorAddress sum_;
  bool accumulates_;
  Matrix right_;
};

void run_product(Warp& warp, const Instruction& m, Mask active) {
  for (u32 lane : LanesOf{active}) {
    const Issue issue(warp, m, lane);
    Multiplier(issue).run();
  }
}

// The scales of each row in one instruction.
u32 take_scale_count(Decoder& d) {
  const u8 kind = d.instruction.mode;
  d.take_one({"block_scale"});
  const u32 for_32 = kind == kScaledNarrow ? 1 : 2, counts[] = {1, 2, 4, 4, for_32};
  const auto named = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"});
  d.require(named || kind != kScaledNvFp4, "it lacks a modifier such as .block16");
  const u32 count = named ? counts[*named] : for_32;
  d.require(count == for_32 || (kind == kScaledNvFp4 && count == kMostScales));
  return count;
}

// `size` is the count of scales, and the first offset the power of two that the addend is divided by.
void decode_product(Decoder& d) {
  Instruction& m = d.instruction;
  d.require(!d.take("sp"), "sparse products are not supported");
  take_block_count(d);
  m.mode = d.take_one({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4", "kind::mxf4",
                       "kind::mxf4nvf4"});
  if (is_scaled(m)) m.size = take_scale_count(d);
  if (d.take("ws")) m.variant |= kWeightsStationary;
  d.require(!m.variant || (m.blocks == 1 && !is_scaled(m)));
  d.take_prefixed("collector::");  // the hardware may always read the operand again

  read_tensor_address(d);
  if (d.peek().kind == Operand::Kind::address) {
    m.variant |= kLeftInTensorMemory;
    read_tensor_address(d);
    d.read_constant(0);
  } else {
    d.read(kB64);
  }
  d.read(kB64);
  d.read(kB32);
  const std::size_t accumulates = d.in.size();
  if (is_scaled(m)) {
    read_tensor_address(d);
    read_tensor_address(d);
  } else if (d.peek().kind == Operand::Kind::vector) {
    for (const Operand& each : d.next_vector(m.blocks * kQuadrants)) d.read(each, kB32);
  }
  d.read(kPred);
  std::rotate(d.in.begin() + accumulates, d.in.end() - 1, d.in.end());
  if (d.has_operand() && m.variant & kWeightsStationary) {
    d.require(d.peek().kind == Operand::Kind::integer && !d.next_integer(),
              "a mask of zero columns is not supported");
  } else if (d.has_operand() && m.mode <= kTensorFloats) {
    const u64 power = m.offsets[0] = d.next_integer();
    d.require(power < 16, "the addend's scale must be 0 to 15");
  }
  m.strict = low_bits(d.in.size());
  m.effect = run_product;
}

constexpr Opcode kOpcodes[] = {{"tcgen05.mma", decode_product}};

}  // namespace

Opcodes tcgen05_mma_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
