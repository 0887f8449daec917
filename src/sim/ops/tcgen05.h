// What Blackwell's tcgen05.mma and tcgen05.cp have in common. One thread issues them, for its own block or
// for both of a pair. They move their data at once, but stamp memory with a time of that thread's pipeline,
// which nobody is ordered after until a tcgen05.commit hands it to an mbarrier.
#pragma once

#include "sim/decoder.h"
#include "sim/memory/transfer.h"

namespace pysuper::sim {

// Takes .cta_group, which becomes the instruction's `blocks`.
void take_block_count(Decoder& decoder);
// `[address]`, as one row.
void read_tensor_address(Decoder& decoder);
// The warp's own block, or the even or odd one of its pair.
Block& block_of_group(Warp& warp, const Instruction& instruction, u32 lane, u32 index);

// One thread's issue of one such instruction.
struct Issue {
  Issue(Warp& warp, const Instruction& instruction, u32 lane);

  u32 input(u32 index) const { return tensor.warp.registers[tensor.instruction.in[index]][lane]; }
  u64 wide_input(u32 index) const { return u64{input(index + 1)} << 32 | input(index); }
  Block& block(u32 index) const { return block_of_group(tensor.warp, tensor.instruction, lane, index); }
  void require(bool condition, Message problem, Defect defect = Defect::none) const {
    if (!condition) tensor.warp.fault(defect, tensor.instruction, lane, problem);
  }

  u32 lane;
  TensorAccess tensor;
  Access shared;
};

// A matrix in shared memory, in pieces of 16 bytes, as a matrix descriptor lays it out.
class SharedMatrix {
 public:
  struct Piece {
    const u8* bytes;
    Bytes undefined;
  };

  SharedMatrix(const Issue& issue, Block& block, u64 descriptor);
  bool has_wide_atoms() const { return wide_atoms_; }

  // Each reads only the first `size` bytes. The rest is padding.
  Piece along_depth(u32 row, u32 piece, u32 size) const;  // of a K-major matrix
  Piece across_depth(u32 piece, u32 k, u32 size) const;   // of an MN-major matrix

 private:
  Piece read(u32 offset, u32 size) const;

  const Issue& issue_;
  Block& block_;
  u32 start_, leading_, stride_, swizzle_, first_row_;
  bool wide_atoms_;  // the swizzle moves 32 bytes at a time
};

// Counts bytes that the tensor cores read from a block's shared memory.
void count_operand_bytes(Block& block, u32 bytes);

// A piece holds 16 elements of 4 or 6 bits, and then padding. Gives one as a byte of a register or of tensor
// memory holds it: six bits at the bottom, or four in the middle.
inline u8 padded_element(const u8* piece, u32 index, u32 bits) {
  const u32 at = index * bits, both = piece[at / 8] | piece[at / 8 + 1] << 8;
  return (both >> at % 8 & low_bits(bits)) << (6 - bits);
}

}  // namespace pysuper::sim
