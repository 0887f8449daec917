// Every family of instructions. A family's file holds both how each is decoded and what it does.
#pragma once

#include "sim/decoder.h"

namespace pysuper::sim {

using Opcodes = std::span<const Opcode>;

Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes float_opcodes();
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes move_opcodes();
Opcodes control_opcodes();
Opcodes load_store_opcodes();
Opcodes collective_opcodes();
Opcodes barrier_opcodes();
Opcodes async_copy_opcodes();
Opcodes mma_opcodes();
Opcodes mbarrier_opcodes();
Opcodes bulk_copy_opcodes();
Opcodes tensor_map_opcodes();
Opcodes wgmma_opcodes();
Opcodes wmma_opcodes();
Opcodes matrix_move_opcodes();
Opcodes tcgen05_opcodes();
Opcodes tcgen05_load_store_opcodes();
Opcodes tcgen05_mma_opcodes();
Opcodes launch_control_opcodes();

inline constexpr Opcodes (*kOpcodeFamilies[])() = {
    integer_opcodes,     bit_opcodes,
    float_opcodes,       compare_opcodes,
    convert_opcodes,     move_opcodes,
    control_opcodes,     load_store_opcodes,
    collective_opcodes,  barrier_opcodes,
    async_copy_opcodes,  mma_opcodes,
    mbarrier_opcodes,    bulk_copy_opcodes,
    tensor_map_opcodes,  wgmma_opcodes,
    wmma_opcodes,        matrix_move_opcodes,
    tcgen05_opcodes,     tcgen05_load_store_opcodes,
    tcgen05_mma_opcodes, launch_control_opcodes,
};

// For the opcodes that integers and floats share.
void decode_float_arithmetic(Decoder& decoder);

void read_clock(Warp& warp, const Instruction& instruction, Mask active);

}  // namespace pysuper::sim
