// Bulk copies of a box of a tensor, and the rings of barriers that hand them from warp to warp.
#pragma once

#include "cluster.cuh"

namespace ps {

// A CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// True in one lane of the warp.
PS_DEVICE bool elect() {
  int chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

// A barrier for the block's first `Count` threads.
template <int Count>
PS_DEVICE void sync_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(Count) : "memory");
}

template <int Count>
PS_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
PS_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

PS_DEVICE void wait_for_phase(unsigned barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; "
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

PS_DEVICE void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// At that barrier of the cluster's block with this rank.
PS_DEVICE void arrive_in(unsigned rank, unsigned barrier) {
  asm volatile(
      "{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; "
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// Two runs of barriers, each with the arrivals that complete a phase.
template <int Slots>
PS_DEVICE void start_barriers(unsigned barriers, int first, int second) {
  PS_UNROLL(i, 2 * Slots) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barriers + 8 * i),
                 "r"(i < Slots ? first : second)
                 : "memory");
  }
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// One thread's place in a ring of slots, which the blocks of a cluster may fill for each other. Each slot has
// two mbarriers: one completes when its bytes have landed, and one when every warp has released it.
//
// `IsReadByThreads` says that ordinary loads read the slots too, and not only wgmmas. Such a load can still
// be on its way at the release, so a proxy fence must keep the next bulk copy behind it.
template <int Slots, int Cluster, bool IsReadByThreads>
struct Ring {
  int barriers;  // their offset in shared memory
  int slot = 0, phase = 0;
  int unreleased = -1;

  PS_DEVICE unsigned full() const { return shared_address(barriers) + 8 * slot; }
  PS_DEVICE unsigned empty(int which) const { return shared_address(barriers) + 8 * (Slots + which); }

  PS_DEVICE void start(int warps) const { start_barriers<Slots>(full(), 1, warps * Cluster); }

  // A new barrier counts as having completed the phase before its first, so every slot starts out free.
  PS_DEVICE void claim(int bytes) const {
    wait_for_phase(empty(slot), phase ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full()), "r"(bytes)
                 : "memory");
  }

  PS_DEVICE void wait() const { wait_for_phase(full(), phase); }

  PS_DEVICE void release(int which) const {
    const unsigned lane = threadIdx.x % 32;
    if constexpr (IsReadByThreads) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane >= Cluster) return;
    Cluster == 1 ? arrive(empty(which)) : arrive_in(lane, empty(which));
  }
  PS_DEVICE void release() const { release(slot); }

  // For a slot that is still being read: it is released on the next trip, or by `release_last`.
  PS_DEVICE void release_late() {
    release_last();
    unreleased = slot;
  }
  PS_DEVICE void release_last() {
    if (unreleased >= 0) release(unreleased);
    unreleased = -1;
  }

  PS_DEVICE void advance() {
    phase ^= slot == Slots - 1;
    slot = slot == Slots - 1 ? 0 : slot + 1;
  }
};

// Issues the `operation` with `before`, the map with as many coordinates as `corner` has, and `after`.
// Operands 6 on are the caller's.
#define PS_BOX_OF(rank, coordinates, operation, before, after, ...)                       \
  if constexpr (sizeof...(corner) == rank)                                                \
  asm volatile("cp.async.bulk" operation ".tensor." #rank "d" before "[%0, {" coordinates \
               "}]" after::"l"(&map),                                                     \
               "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), __VA_ARGS__    \
               : "memory")
#define PS_BOX(...)                            \
  const int at[5] = {int(corner)...};          \
  PS_BOX_OF(1, "%1", __VA_ARGS__);             \
  PS_BOX_OF(2, "%1, %2", __VA_ARGS__);         \
  PS_BOX_OF(3, "%1, %2, %3", __VA_ARGS__);     \
  PS_BOX_OF(4, "%1, %2, %3, %4", __VA_ARGS__); \
  PS_BOX_OF(5, "%1, %2, %3, %4, %5", __VA_ARGS__)

// Of a gathered dimension. An index that no int holds lies outside the tensor too.
PS_DEVICE int coordinate(long long index) { return index == int(index) ? index : -1; }

// Coordinates come fastest first. What lies outside the tensor loads as zero. It is not stored, except that a
// row which ends inside a 16-byte chunk is written to the chunk's end.
template <class... Coordinate>
PS_DEVICE void load_box(int to, unsigned barrier, const TensorMap& map, Coordinate... corner) {
#if __CUDA_ARCH__ >= 1200  // as in CUTLASS
  PS_BOX("", ".shared::cta.global.mbarrier::complete_tx::bytes [%6], ", ", [%7];", "r"(shared_address(to)),
         "r"(barrier));
#else
  PS_BOX("", ".shared::cluster.global.mbarrier::complete_tx::bytes [%6], ", ", [%7];",
         "r"(shared_address(to)), "r"(barrier));
#endif
}

// To the same place in each block of the cluster.
template <int Cluster, class... Coordinate>
PS_DEVICE void load_box_for(int to, unsigned barrier, const TensorMap& map, Coordinate... corner) {
  PS_BOX("", ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ", ", [%7], %8;",
         "r"(shared_address(to)), "r"(barrier), "h"((unsigned short)((1 << Cluster) - 1)));
}

// Into L2 only. Nothing waits for it.
template <class... Coordinate>
PS_DEVICE void prefetch_box(const TensorMap& map, Coordinate... corner) {
  PS_BOX(".prefetch", ".L2.global ", ";", "n"(0));
}

// Of what the whole warp has just written.
template <class... Coordinate>
PS_DEVICE void store_box(int from, const TensorMap& map, Coordinate... corner) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
  if (threadIdx.x % 32 == 0) {
    PS_BOX("", ".global.shared::cta.bulk_group ", ", [%6]; cp.async.bulk.commit_group;",
           "r"(shared_address(from)));
  }
}

#undef PS_BOX
#undef PS_BOX_OF

// Until the warp's stores have read shared memory, but for the latest `InFlight`.
template <int InFlight>
PS_DEVICE void wait_for_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(InFlight) : "memory");
  __syncwarp();
}

// Four 8 x 8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
PS_DEVICE void write_matrices(int offset, unsigned a, unsigned b, unsigned c, unsigned d) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(offset)),
      "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

}  // namespace ps
