// The blocks of a cluster: their barrier, and each other's shared memory.
#pragma once

#include "shared.cuh"

namespace ps {

PS_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// From the block with this rank, which must not have ended.
template <class T>
PS_DEVICE Pack<T, 1> read_from(int rank, int offset) {
  const char* there;
  asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(shared(offset)), "r"(rank));
  return get<T, 1>(there);
}

// To the block with this rank, which must have started and not ended.
template <class T, int N>
PS_DEVICE void write_to(int rank, int offset, const Pack<T, N>& from) {
  char* there;
  asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(shared(offset)), "r"(rank));
  put(there, from);
}

}  // namespace ps
