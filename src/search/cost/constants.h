// Every number that the cost model and the choice of methods rest on, by where it comes from.
//
//   published  in NVIDIA's CUDA programming guide or PTX manual. Those that differ between generations are in
//              ir/architecture.cpp, and those of one GPU are in pysuper/devices.py.
//   fitted     to measured times, as benchmarks/fit_cost_model.py does. These are four fields of each Device,
//              so none is here.
//   guess      set by hand, and fitted by no script. Those that count instructions were chosen by reading
//              generated PTX; tests/search/test_counts.py holds their sum against the executor's counts.
#pragma once

namespace pysuper {

inline namespace published {

constexpr int kLanes = 32;      // of a warp
constexpr int kMostWarps = 32;  // of a block
constexpr int kWarpgroupWarps = 4;
constexpr int kWordBytes = 4;                 // of a register
constexpr int kVectorBytes = 16;              // the most that a thread moves at once
constexpr int kSectorBytes = 32;              // the unit of traffic with L2
constexpr int kWavefrontBytes = 128;          // one pass through the banks of shared memory
constexpr int kSwizzleRows = 8;               // after which a tensor map's swizzle repeats
constexpr int kMostSharedBytes = 227 * 1024;  // of a block, on the GPUs that have wgmma
constexpr int kMatricesPerRead = 4;           // of one ldmatrix, at most
// In an accumulator of the tensor cores, a warp's lanes are 8 rows by 4, and each holds pairs of columns.
constexpr int kFragmentRowLanes = 8, kFragmentColumnLanes = 4, kFragmentRun = 2;
constexpr int kStagingRows = 16;          // of wgmma's results, that one warp holds and stores at a time
constexpr double kSchedulers = 4;         // in an SM; each issues one warp instruction a clock
constexpr double kSpecialPerClock = 0.5;  // warp instructions of an SM's special function units
constexpr double kIntegerPerClock = 2;    // and of its integer units
constexpr int kTensorLanes = 128, kTensorColumns = 512;  // of an SM's tensor memory
constexpr int kPairColumnStep = 32;                      // of a product by two blocks

}  // namespace published

inline namespace guess {

// Choosing methods.

// A tile is staged if its layout would ask for so many times the least sectors, and so many more than that.
constexpr double kLoadWaste = 2, kLoadSpareSectors = 128;
constexpr double kStoreWaste = 1.5, kStoreSpareSectors = 16;

constexpr double kLeastRereads = 3;      // of each element, from which it pays to transpose a staged tile
constexpr double kLeastReuse = 4;        // rows and columns, from which a scalar product is register-tiled
constexpr double kLeastPackedRows = 64;  // from which a packed operand must give mma.sync its rows
constexpr int kMostGaps = 4;             // a row is copied whole if a tile takes one in so many elements
constexpr double kMostBoxes = 16;        // of a gathered tile, that one thread starts
constexpr double kMostHeldOperandWords = 64;
constexpr double kMostHeldRegisters = 184;  // accumulators and operands that a thread keeps through a loop
constexpr int kClusterBlocks = 2;           // that multicast to each other
constexpr int kMostConsumerWarpgroups = 3;  // beside a producer; more would have too few registers
constexpr double kGroupingGain = 0.9;       // of the traffic, that smaller groups of blocks must get under
constexpr double kLargestGroup = 128;       // columns of tiles
constexpr double kLeastDelayedSteps = 32;   // of a loop whose mma.sync is delayed, since that adds one
constexpr double kLeastDelayedMmas = 16;    // in each step; with fewer, it is the reads that bound the loop
constexpr double kLeastDelayedIterations = 4;  // of a loop whose wgmma is delayed

// Instructions of each warp. They are those of the PTX, where every address takes an addition.

constexpr double kPrologueInstructions = 10;
constexpr double kIterationInstructions = 6;
constexpr double kPipelineInstructions = 8;   // for each iteration of a loop that prefetches
constexpr double kAddressInstructions = 6;    // once for each access to global memory
constexpr double kSwizzleInstructions = 17;   // once for each writer or reader of a tile in shared memory
constexpr double kSkipInstructions = 2;       // by which a warp with nothing to move skips a copy
constexpr double kGuardInstructions = 2.5;    // for each vector at an edge
constexpr double kAccessInstructions = 2;     // for each vector that is loaded or stored
constexpr double kCpAsyncInstructions = 3;    // for each vector
constexpr double kStagingInstructions = 5;    // for each vector that passes through registers
constexpr double kTmaInstructions = 24;       // for each copy, in the warp that starts it
constexpr double kConsumerInstructions = 30;  // for each iteration of a TMA pipeline: to wait, and release
constexpr double kSingleReadInstructions = 1.25;  // for each element of an operand that is read by itself
constexpr double kRelayInstructions = 2.5;        // for each word of an operand that threads write for wgmma
constexpr double kWgmmaInstructions = 4;          // for each, with its descriptors
constexpr double kDelayedStepInstructions = 16;   // for the addresses of the copies that each step starts
constexpr double kMatrixReadInstructions = 2.2;   // for each ldmatrix
constexpr double kMaskedOperandInstructions = 5;  // for each element of an operand that is masked at an edge
constexpr double kScalarReadInstructions = 0.5;   // for each word that a register-tiled product reads
constexpr double kPairedInstructions = 0.5;       // for each element that is computed or packed in a pair
constexpr double kByteToHalfInstructions = 1.25;
constexpr double kFieldToHalfInstructions = 1.625;  // a prmt, a lop3 and a subtraction for two, and shifts
constexpr double kHalfWideningInstructions = 2;
constexpr double kSplitInstructions = 4.5;         // for each float32 that becomes two TF32s
constexpr double kStagedStoreInstructions = 0.75;  // for each element
constexpr double kTransposeInstructions = 4;       // for each word of a tile that is transposed
constexpr double kShuffleInstructions = 2;         // for each step of a reduction across lanes
constexpr double kPartialWriteInstructions = 2;    // for each of a thread's partial results
constexpr double kPartialReadInstructions = 2.5;   // for each that it gathers from other warps
constexpr double kRemoteReadInstructions = 4;      // for each that it gathers from another block
constexpr double kExchangeInstructions = 4;        // for the barrier between those
constexpr int kExactInstructions = 12;             // of exp, log and their like, for results in float32
constexpr double kTestedShare = 0.25;              // of a masked loop's iterations, that evaluate its tests

// Shared memory, registers and waits.

constexpr double kWindowConflicts = 1.25;   // wavefronts for each that writing a window or a run would need
constexpr double kExchangeConflicts = 1.5;  // the same, for partial results that are read in several layouts
constexpr double kShortRowConflicts = 1.5;  // the same, for a register-tiled product of short rows
constexpr double kWindowReadShare = 0.5;    // of a window's reads, once neighbouring taps are merged
constexpr double kTransposeWavefronts = 3;  // for each word
constexpr double kTransposedGrowth = 1.4;   // of a tile, by the padding of its transposed copy
constexpr double kStagingBuffers = 2;       // of each warp, for TMA stores
constexpr double kRowSharers = 6;           // lanes among which a vector beside a product is divided
constexpr double kBaseRegisters = 20;
constexpr double kTensorRegisters = 8;         // for the addresses of fragments
constexpr double kPointerRegisters = 2;        // for each load
constexpr double kPlacedRegisters = 24;        // for the addresses of rows, where data places a block's tiles
constexpr double kMostEpilogueRegisters = 16;  // that a load outside a product's loop takes at a time
constexpr double kMostStreamedRegisters = 32;  // that an operand takes while it is read a step at a time
constexpr double kSingleUseRegisters = 16;     // the same, if each of its fragments serves one instruction
constexpr double kLoadedSteps = 1.5;           // of such an operand, that are in registers at once
constexpr double kComputedSteps = 2;           // the same, if it is computed from its loads
constexpr double kMostHalfRegisters = 16;      // that the TF32 halves of an operand take at a time
constexpr double kSplitSums = 1.5;             // in flight under 3xTF32, for each accumulator
constexpr double kMostSums = 64;               // of one thread in a register-tiled product
constexpr double kLeastDepth = 16;             // and the fewest terms that it adds to each
constexpr double kScalarStep = 4;              // the terms that it reads at a time
constexpr double kHoistedBytes = 8192;         // of a staged tile that is fetched beside a loop's first
constexpr double kHoistedThreadBytes = 64;     // the same, in each thread's registers
constexpr double kDrainFlops = 32 * 4096;      // that the tensor cores lose to each wait for wgmma: 32 clocks
constexpr int kMaskSamples = 8;                // blocks from which a masked loop's iterations are averaged

// Tensor memory and block scales.

constexpr double kTcgen05Instructions = 8;    // for each, with its descriptors
constexpr double kHandoverInstructions = 20;  // of a warp, to take a slot and to pass it on
constexpr double kTensorMoveWords = 4;   // that a thread moves to or from tensor memory, for each instruction
constexpr double kRunRegisters = 32;     // of a run's results, that a thread reads at a time
constexpr double kSignInstructions = 3;  // for each word that takes the signs of NVFP4's scales
constexpr double kHandoverFlops =
    64 * 8192;  // that the tensor cores lose to each wait for the threads: 64 clocks
constexpr double kAllocationClocks = 600;  // for a block to get tensor memory, and to give it back

// From counts to time.

constexpr double kL2OverMemory = 2.5;        // the whole L2's bandwidth over device memory's, at least
constexpr double kL2BytesPerSmClock = 36;    // and its least, where device memory is slow
constexpr double kLoneSmBytesPerClock = 52;  // what one SM can draw
constexpr double kUsableL2 = 0.5;            // of its size: each side of the chip keeps its own copy
constexpr double kNegligibleRefetch = 0.02;  // of a program's bytes
constexpr double kInterference = 0.015;      // the share of each resource's time that never hides
constexpr double kExposedStep = 0.4;         // of one step of a pipeline, that its filling and draining cost
constexpr double kExposedRoundTrips = 3;     // of a block, that hide only behind much longer work
constexpr double kSideShare = 0.5;           // of the time in the prologue and epilogue, that never hides
constexpr double kEvenBlocks = 1.2;       // the longest over the mean, up to which blocks run in whole waves
constexpr double kTail = 0.5;             // of the longest block, by which uneven blocks overrun their mean
constexpr double kDrainedShare = 0.8;     // of wgmma's rate, where warpgroups wait for their products
constexpr double kUnorderedShare = 0.25;  // of their other work, that blocks which wait for wgmma do not hide
constexpr double kBarrierClocks = 96;     // that a barrier takes from the tensor cores
constexpr double kExchangeClocks = 250;   // between two products that a running maximum parts
constexpr double kClocksBetweenIssues = 1.5;  // from one warp, whose instructions wait for one another
constexpr double kLoneWarpSharedShare = 0.7;  // of shared memory's rate, at the least occupancy
constexpr double kSharedWarps = 8;            // that keep it busy: two on each scheduler

// Overhead weights: what the score adds to the time, as shares of these parts of it.

constexpr double kLaunchWeight = 0.5;
constexpr double kMemoryWeight = 0.5;
constexpr double kTcgen05Weight = 0.1;  // of its products' time at the published rate

// Penalties, as shares of a launch's time. The model's error is a few per cent, so an unusual TileConfig
// must gain more than that to be chosen.

constexpr double kRegisterPenalty = 0.03;  // for using all that a thread can have
constexpr double kSharedPenalty = 0.02;    // for using all of an SM's
constexpr double kCodePenalty = 0.03;      // for kMostCode
constexpr double kRaggedPenalty = 0.05;    // for an odd tile that leaves a remainder, or a loop of one tile
constexpr double kOddTilePenalty = kRaggedPenalty / 4;  // for one that is no power of two, but divides
constexpr double kIdlePenalty = 0.05;                   // for a block of no warps, or an empty SM
constexpr double kUsualWarps = 4;                       // of a block, from which it has no such penalty
constexpr double kAmpleWarps = 8;                       // of an SM, likewise
constexpr double kClusterPenalty = 0.01;
constexpr double kSharingPenalty = 0.02;       // for stream-K
constexpr double kPartialsPenalty = 0.8;       // for its partial results, by their share of the traffic
constexpr double kShallowPenalty = 0.03;       // for a TMA pipeline of two stages
constexpr double kShallowGatherPenalty = 0.1;  // and for any of two, where data places a block's tiles
constexpr double kSpillPenalty = 4;  // for a hand-written program that needs twice a thread's registers

// The second launch of split-K, before it has been planned: round trips beside its traffic.

constexpr double kCombineRoundTrips = 0.5;
constexpr double kSplitsPerRoundTrip = 256;

// Stream-K.

constexpr double kTicketRoundTrips = 2;  // one for the partial results to land, and one for the atomic
constexpr double kMergeBatchWords = 64;  // that a thread loads before it waits for any
constexpr double kTicketInstructions = 40;
constexpr double kRescaledMergeInstructions = 30;  // for each part of a sum that is rescaled
constexpr double kMergeInstructions = 2;  // for each of a thread's partial results, to store it and to add it

// Scans: the clocks from an operand to its result, on the way from a state to its next value.

constexpr double kDependentClocks = 4.5;        // of any instruction
constexpr double kSpecialClocks = 18;           // more, on the special function unit
constexpr double kShuffleClocks = 28;           // with its addition
constexpr double kMmaClocks = 25;               // of an mma.sync that continues an accumulator
constexpr double kLookupClocks = 40;            // of a gather that hits L1
constexpr double kSharedExchangeClocks = 90;    // to write shared memory, pass a barrier and read it
constexpr double kClusterExchangeClocks = 450;  // the same among the blocks of a cluster
constexpr double kStepTileClocks = 120;         // for each tile of steps: its barrier, and its first reads
constexpr double kClocksBetweenStepIssues =
    1.1;                               // from one warp, which has the work of several steps at hand
constexpr double kLongRowBytes = 256;  // that a tile of steps had best take from each row of device memory
constexpr double kShortRowPenalty = 0.05;  // of a launch's time, for none
constexpr double kUnrolledSteps = 4;       // that share the instructions of one iteration

// Limits on a TileConfig.

constexpr double kMostCode = 3000;      // instructions; more compiles slowly and misses the instruction cache
constexpr double kMostRegisters = 224;  // of a thread, as modelled; the compiler needs some more
constexpr double kSpareRegisters = 2;   // of each thread, under a block's share of the SM's
constexpr double kSpareSharedBytes = 1024;  // for what the model leaves out, such as alignment

}  // namespace guess

// Sorts, counted in src/device/sort.cuh.
constexpr double kKeyInstructions = 6;       // to write or read a key, with its address and conversion
constexpr double kSortPassInstructions = 4;  // for each key, beside its comparisons
constexpr double kFewestHeldKeys = 4, kMostHeldKeys = 16;

// Where a loop's limit is data, the longest block is taken to walk at least so many positions.
constexpr double kLeastLongestRun = 16;

}  // namespace pysuper
