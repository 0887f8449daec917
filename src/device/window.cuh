// A plain array in shared memory. The compiler merges the reads of one element by neighbouring windows.
#pragma once

#include "shared.cuh"

namespace ps {

template <class T>
PS_DEVICE T* cells(int tile) {
  return reinterpret_cast<T*>(shared(tile));
}

template <class T>
PS_DEVICE void write_cell(T* cell, T value) {
  *cell = value;
}

// For the cells around a tile, which only positions past an axis's extent read.
template <class T, int Count, int Threads>
PS_DEVICE void clear_cells(T* first) {
#pragma unroll
  for (int start = 0; start < Count; start += Threads) {
    if (start + threadIdx.x < Count) first[start + threadIdx.x] = T();
  }
}

}  // namespace ps
