/* Calls an export from C. In the repository's root:
 *
 *   pysuper search examples/rmsnorm_matmul.py --name project --out kernels \
 *       --input 'x=float32[4,256]' --input 'gain=float32[256]' --input 'w=float32[256,64]'
 *   nvcc -std=c++17 -arch=sm_80 -Ikernels examples/from_c/main.c kernels/project.cu -o project
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "project.h"

enum { ROWS = 4, DEPTH = 256, COLUMNS = 64 };

static float x[ROWS][DEPTH], gain[DEPTH], w[DEPTH][COLUMNS], y[ROWS][COLUMNS];

static void check(int status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString((cudaError_t)status));
  exit(1);
}

/* Zeroed, if there is nothing to copy. */
static void* on_gpu(const void* host, size_t bytes) {
  void* device = NULL;
  check(cudaMalloc(&device, bytes));
  check(host ? cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice) : cudaMemset(device, 0, bytes));
  return device;
}

static double expected(int row, int column) {
  double squares = 0, sum = 0;
  for (int k = 0; k < DEPTH; ++k) {
    squares += x[row][k] * x[row][k];
    sum += x[row][k] * gain[k] * w[k][column];
  }
  return sum / sqrt(squares / DEPTH + 1e-6);
}

int main(void) {
  for (int k = 0; k < DEPTH; ++k) {
    gain[k] = 1 + cosf(k) / 4;
    for (int row = 0; row < ROWS; ++row) x[row][k] = sinf(k * (row + 1));
    for (int column = 0; column < COLUMNS; ++column) w[k][column] = cosf(k * column) / 16;
  }
  void* result = on_gpu(NULL, sizeof y);
  void* workspace = on_gpu(NULL, project_workspace_bytes());
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));

  check(project(on_gpu(x, sizeof x), on_gpu(gain, sizeof gain), on_gpu(w, sizeof w), result, workspace,
                stream));

  check(cudaStreamSynchronize(stream));
  check(cudaMemcpy(y, result, sizeof y, cudaMemcpyDeviceToHost));
  int wrong = 0;
  for (int row = 0; row < ROWS; ++row) {
    for (int column = 0; column < COLUMNS; ++column)
      wrong += !(fabs(y[row][column] - expected(row, column)) < 1e-4);
  }
  printf("%d of %d results are wrong\n", wrong, ROWS * COLUMNS);
  return wrong != 0;
}
