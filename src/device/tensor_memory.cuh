// Blackwell's tensor memory, and the barriers by which threads and the issuer of tcgen05.mma share it.
//
// An address has a lane in its high half and a column in its low one. Warp w reaches only the lanes from
// 32 (w % 4). `Blocks` is 2 in a pair, where the even block, the leader, issues for both.
#pragma once

#include "bulk.cuh"

namespace ps {

template <int Blocks>
PS_DEVICE bool is_leader() {
  return blockIdx.x % Blocks == 0;
}

// These stand on each side of whatever orders tcgen05 instructions of different threads.
PS_DEVICE void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
PS_DEVICE void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// For all of the warp's own.
PS_DEVICE void wait_for_reads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
PS_DEVICE void wait_for_writes() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// By one warp of each block. It leaves the address in shared memory.
template <int Blocks, int Columns>
PS_DEVICE void allocate_columns(int offset) {
  asm volatile(
      "tcgen05.alloc.cta_group::%1.sync.aligned.shared::cta.b32 [%0], %2; "
      "tcgen05.relinquish_alloc_permit.cta_group::%1.sync.aligned;" ::"r"(shared_address(offset)),
      "n"(Blocks), "n"(Columns)
      : "memory");
  fence_before_sync();
}

PS_DEVICE unsigned allocated_columns(int offset) {
  fence_after_sync();
  return read<unsigned, 1>(offset)[0];
}

template <int Blocks, int Columns>
PS_DEVICE void free_columns(unsigned address) {
  fence_after_sync();
  asm volatile("tcgen05.dealloc.cta_group::%1.sync.aligned.b32 %0, %2;" ::"r"(address), "n"(Blocks),
               "n"(Columns)
               : "memory");
}

// Arrives at the barrier of each block, once all that this thread has issued is done.
template <int Blocks>
PS_DEVICE void commit(unsigned barrier) {
  if constexpr (Blocks == 1) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier)
                 : "memory");
  } else if (is_leader<Blocks>()) {
    asm volatile(
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], "
        "%1;" ::"r"(barrier),
        "h"((unsigned short)3)
        : "memory");
  }
}

template <int Blocks>
PS_DEVICE void arrive_at_leader(unsigned barrier) {
  Blocks == 1 ? arrive(barrier) : arrive_in(0, barrier);
}

// A ring of slots that pass between the threads and an issuer, with `Columns` of tensor memory in each. One
// side claims and publishes a slot, and the other waits for it and releases it. Each slot has two mbarriers:
// one in the leader at which every warp arrives, and one to which the issuer commits.
template <bool FromThreads, int Slots, int Blocks, int Columns>
struct Handover {
  int barriers;  // their offset in shared memory
  unsigned columns = 0;
  int slot = 0, phase = 0;

  PS_DEVICE unsigned address() const { return columns + slot * Columns; }

  PS_DEVICE void start(int warps) const {
    start_barriers<Slots>(shared_address(barriers), warps * Blocks, 1);
  }

  PS_DEVICE void claim() const { await<FromThreads>(phase ^ 1); }
  PS_DEVICE void publish() const { signal<FromThreads>(); }
  PS_DEVICE void wait() const { await<!FromThreads>(phase); }
  PS_DEVICE void release() const { signal<!FromThreads>(); }

  PS_DEVICE void advance() {
    phase ^= slot == Slots - 1;
    slot = slot == Slots - 1 ? 0 : slot + 1;
  }

  // No commit may land after its block has ended.
  PS_DEVICE void drain() { PS_UNROLL(i, Slots) claim(), advance(); }

  template <bool ByThreads>
  PS_DEVICE void await(int parity) const {
    if (!ByThreads && !is_leader<Blocks>()) return;
    wait_for_phase(shared_address(barriers) + 8 * (ByThreads * Slots + slot), parity);
    if constexpr (ByThreads) __syncwarp();
    fence_after_sync();
  }

  template <bool ByThreads>
  PS_DEVICE void signal() const {
    if constexpr (ByThreads) {
      FromThreads ? wait_for_writes() : wait_for_reads();
      fence_before_sync();
      __syncwarp();
      if (threadIdx.x % 32 == 0) arrive_at_leader<Blocks>(shared_address(barriers) + 8 * slot);
    } else {
      commit<Blocks>(shared_address(barriers) + 8 * (Slots + slot));
    }
  }
};

template <int Slots, int Blocks, int Columns>
using Operands = Handover<true, Slots, Blocks, Columns>;
template <int Slots, int Blocks, int Columns>
using Results = Handover<false, Slots, Blocks, Columns>;

// For a ring of TMA loads that issuers read. In a pair, those of the odd block tell the leader what has
// landed.
template <int Blocks, int Slots, bool IsRead>
PS_DEVICE void start_boxes(const Ring<Slots, 1, IsRead>& ring, int warps, int issuers) {
  start_barriers<Slots>(ring.full(), Blocks > 1 && is_leader<Blocks>() ? 1 + issuers : 1,
                        IsRead * warps + issuers);
}

template <int Blocks, class Boxes>
PS_DEVICE void wait_for_boxes(const Boxes& ring) {
  ring.wait();
  is_leader<Blocks>() ? fence_after_sync() : arrive_at_leader<Blocks>(ring.full());
}

template <int Blocks, class Boxes>
PS_DEVICE void release_boxes(const Boxes& ring) {
  commit<Blocks>(ring.empty(ring.slot));
}

template <int Slots, bool IsRead>
PS_DEVICE void drain_boxes(Ring<Slots, 1, IsRead>& ring) {
  PS_UNROLL(i, Slots) wait_for_phase(ring.empty(ring.slot), ring.phase ^ 1), ring.advance();
}

#define PS_8(kind, at)                                                                            \
  kind(word[at]), kind(word[at + 1]), kind(word[at + 2]), kind(word[at + 3]), kind(word[at + 4]), \
      kind(word[at + 5]), kind(word[at + 6]), kind(word[at + 7])
#define PS_32(kind) PS_8(kind, 0), PS_8(kind, 8), PS_8(kind, 16), PS_8(kind, 24)
#define PS_LIST_8 "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define PS_LIST_32                                                                                   \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
  "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}"
#define PS_READ(kind)                                                                                      \
  if constexpr (Words == 8)                                                                                \
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x2.b32 " PS_LIST_8 ", [%8];" : PS_8(kind, 0) : "r"(at)); \
  else                                                                                                     \
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x8.b32 " PS_LIST_32 ", [%32];" : PS_32(kind) : "r"(at))

// A thread's part of 16 rows by 2 * `Words` columns, in the order of mma.sync's accumulators.
template <class Sum, int Words>
PS_DEVICE void read_piece(Sum (&word)[Words], unsigned at) {
  if constexpr (is_same<Sum, float>) {
    PS_READ("=f");
  } else {
    PS_READ("=r");
  }
}

template <int Words>
PS_DEVICE void write_piece(const float (&word)[Words], unsigned at) {
  if constexpr (Words == 8)
    asm volatile("tcgen05.st.sync.aligned.16x256b.x2.b32 [%8], " PS_LIST_8 ";" ::PS_8("f", 0), "r"(at));
  else
    asm volatile("tcgen05.st.sync.aligned.16x256b.x8.b32 [%32], " PS_LIST_32 ";" ::PS_32("f"), "r"(at));
}

#undef PS_READ
#undef PS_LIST_32
#undef PS_LIST_8
#undef PS_32
#undef PS_8

template <int Columns, bool Wide = true>
constexpr int kPieceWords = Wide && Columns % 64 == 0 ? 32 : 8;

// Calls `visit(at, sum)` for a thread's part of 16 rows. Beside other sums in registers, the assembler finds
// no room for `Wide` reads.
template <int Columns, class Sum, bool Wide = true, class Visit>
PS_DEVICE void read_sums(unsigned address, Visit visit) {
  constexpr int kWords = kPieceWords<Columns, Wide>;
  PS_UNROLL(piece, Columns / 2 / kWords) {
    Sum word[kWords];
    read_piece(word, address + 2 * kWords * piece);
    PS_UNROLL(i, kWords) visit(piece * kWords + i, word[i]);
  }
}

// Multiplies them by `factor(at)` where they lie. Once a running maximum has settled, every factor is 1.
template <int Columns, class Factor>
PS_DEVICE void rescale_sums(unsigned address, Factor factor) {
  constexpr int kWords = kPieceWords<Columns>;
  bool changes = false;
  PS_UNROLL(at, Columns / 2) changes |= factor(at) != 1;
  if (!__any_sync(~0u, changes)) return;
  PS_UNROLL(piece, Columns / 2 / kWords) {
    float word[kWords];
    read_piece(word, address + 2 * kWords * piece);
    wait_for_reads();  // a dependence through registers does not order two accesses
    PS_UNROLL(i, kWords) word[i] *= factor(piece * kWords + i);
    write_piece(word, address + 2 * kWords * piece);
  }
}

// 16 rows of one instruction's first operand, which a warp holds as it would for mma.sync.
PS_DEVICE void write_fragment(unsigned address, unsigned a0, unsigned a1, unsigned a2, unsigned a3) {
  asm volatile("tcgen05.st.sync.aligned.16x128b.x2.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(a0),
               "r"(a1), "r"(a2), "r"(a3));
}

}  // namespace ps
