// Captures two exports in one CUDA graph, and replays it on new data.
#include <cmath>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include "penalized.h"
#include "probabilities.h"

namespace {

constexpr size_t kRows = 8, kWords = 1000, kBytes = kRows * kWords * sizeof(float);

void check(int status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(cudaError_t(status)));
}

auto zeroed(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  check(cudaMemset(memory, 0, bytes));
  return std::unique_ptr<void, decltype(&cudaFree)>(memory, cudaFree);
}

}  // namespace

int main() {
  const auto logits = zeroed(kBytes), seen = zeroed(kBytes), lowered = zeroed(kBytes),
             result = zeroed(kBytes);
  const auto first = zeroed(penalized_workspace_bytes()), second = zeroed(probabilities_workspace_bytes());

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(penalized(logits.get(), seen.get(), lowered.get(), first.get(), stream));
  check(probabilities(lowered.get(), result.get(), second.get(), stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&replay, graph, 0));

  std::vector<float> counts(kRows * kWords), chances(kRows * kWords);
  for (int times = 0; times < 3; ++times) {
    counts[0] = times;
    check(cudaMemcpy(seen.get(), counts.data(), kBytes, cudaMemcpyHostToDevice));
    check(cudaGraphLaunch(replay, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaMemcpy(chances.data(), result.get(), kBytes, cudaMemcpyDeviceToHost));
    std::cout << "seen " << times << " times: " << std::lround(1e6 * chances[0]) << " in a million\n";
  }
}
