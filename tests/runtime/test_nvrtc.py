import pytest

from pysuper.runtime.nvrtc import CompileError, compile_cuda

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void rotate(__half* x) {
  __shared__ __half tile[128];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[(threadIdx.x + 1) % 128];
}

extern "C" __global__ void histogram(const int* bins, int* counts) {
  int mine[64] = {};
  for (int i = 0; i < 256; ++i) mine[bins[i] & 63] += 1;
  counts[0] = mine[bins[256] & 63];
}
"""


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_one_compile_gives_ptx_cubin_and_resources(arch):
    compiled = compile_cuda(SOURCE, arch)
    assert f".target {arch}" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    rotate, histogram = compiled.resources["rotate"], compiled.resources["histogram"]
    assert (rotate.static_shared, rotate.local_bytes) == (256, 0)
    assert (histogram.static_shared, histogram.local_bytes) == (0, 256)
    assert 0 < rotate.registers <= 32


def test_an_error_holds_the_log():
    with pytest.raises(CompileError, match="undeclared_name"):
        compile_cuda("__global__ void broken() { undeclared_name(); }", "sm_80")


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(CompileError, match="sm_11"):
        compile_cuda(SOURCE, "sm_11")
