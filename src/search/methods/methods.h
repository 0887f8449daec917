// Chooses how a program runs under one TileConfig: each product's instruction, each load's and store's
// method, and the tile schedule. The cost model counts what is chosen here, and the generator emits it.
//
// For y = x @ w with 64 x 64 x 32 tiles and three stages, on an A100:
//
//     x, w      cp.async, prefetched     they feed a product, and their rows are aligned
//     x @ w     mma.sync
//     y         staged                   a warp's accumulators cover only half of each sector of float16
#pragma once

#include "search/cost/device.h"
#include "search/cost/thread_layout.h"

namespace pysuper {

struct ProductMethod {
  Multiply multiply;
  const MmaInstruction* instruction = nullptr;  // if it runs on the tensor cores
  int rows = 0;                                 // the operand that gives the rows
  int depth_threads = 1;                        // that divide the sum of a register-tiled product

  // Whether the threads write its second operand to shared memory, in the layout that the instruction reads.
  bool writes_second() const {
    return instruction && instruction->b.shared && !multiply.from_shared[1 - rows];
  }
};

// The layout in which a Consumer works.
struct ConsumerLayout {
  int product = -1;             // if it is that of a product's instruction or register tile
  int blocked = -1;             // or else, in Methods::layouts
  bool is_inherited = false;    // from a reduction whose result it reads
  bool ends_in_shared = false;  // it leaves a partial result for each of several warps
};

// Each list follows that of Features. One object serves many configs, so that choosing allocates nothing.
struct Methods {
  std::vector<TileFootprint> footprints;
  std::vector<Copy> copies;
  std::vector<ProductMethod> products;
  std::vector<ConsumerLayout> consumers;
  std::vector<ThreadLayout> layouts;
  bool has_producer = false;
  int cluster = 1;

  bool is_in_fragments(int consumer) const {
    return consumer >= 0 && consumers[consumer].product >= 0 &&
           products[consumers[consumer].product].instruction;
  }
  // Whether the consumer is a product that reads its operands from shared memory, a step at a time.
  bool reads_steps(int consumer) const {
    return consumers[consumer].product >= 0 && !consumers[consumer].is_inherited;
  }
};

// A product that does not fit the config's instruction gets mma.sync, or else multiply-adds.
// If `methods` are those of another config of the program, `resized` may name the axes whose tiles differ.
void choose_methods(const Tiling& tiling, Methods& methods, AxisSet resized = ~AxisSet{0});

// The shared memory that TMA's loads and stores keep all through the kernel.
double tma_bytes(const Tiling& tiling, const Methods& methods);

// The part of a TMA load's tile that lands in one block: each of a pair takes half of what they share.
double landing_share(const Tiling& tiling, const Methods& methods, const Copy& copy);

// Whether a product reads a load's staged tile an element at a time, unless it is transposed.
bool is_read_singly(const Tiling& tiling, const Methods& methods, int access, int consumer);

// The layout in which a consumer moves an access's elements.
ThreadLayout layout_for(const Tiling& tiling, const Methods& methods, int consumer, const Access& access);

// Which tiles stream-K shares: all if there are fewer than SMs, and else those of the last wave.
TileSchedule choose_sharing(const Tiling& tiling, const Device& device);

// For a program that is alone in its launch, and takes so much shared memory.
TileSchedule choose_schedule(const Tiling& tiling, const Methods& methods, double shared_bytes,
                             const Device& device);

}  // namespace pysuper
