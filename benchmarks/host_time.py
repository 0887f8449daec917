"""The host's time for a call, without the driver's: `python benchmarks/host_time.py`.

It needs CuPy and torch, but no GPU. It uses the tests' stand-in, with driver calls that return at once.
"""

import argparse
import ctypes
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pysuper


def norm_projection(x: Any, gain: Any, w: Any) -> Any:
    return pysuper.ops.rms_norm(x) * gain @ w


def scaled_sum(total: Any, x: Any, scale: Any) -> Any:
    total += x * scale
    return total


def layers(x: Any, *weights: Any) -> Any:
    for w in weights:
        x = np.tanh(x @ w)
    return x


def cases() -> Iterator[tuple[str, pysuper.Result, list[Any]]]:
    def case(title: str, function: Callable[..., Any], specs: list[Any]) -> Any:
        result = pysuper.superoptimize(function, *specs, measure=False, target="h100")
        return title, result, [2.0 if each.by_value else np.zeros(each.shape, each.dtype) for each in specs]

    def half(*shape: Any) -> Any:
        return pysuper.spec(shape, "float16")

    yield case("three arrays", norm_projection, [half(4, 1024), half(1024), half(1024, 4096)])
    yield case("tensor maps", np.matmul, [half(2048, 1024), half(1024, 2048)])
    rows = half(pysuper.Dim("rows", 1, 64), 256)
    yield case("a Dim, a scalar, in place", scaled_sum, [pysuper.in_place(rows), rows, pysuper.scalar()])
    yield case("16 layers", layers, [half(4, 1024), *[half(1024, 1024)] * 16])


def uploaders(library: Path) -> dict[str, Callable[[np.ndarray], Any]]:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from stand_ins import driver, gpu

    gpu.ATTRIBUTES.update({75: 9, 81: 228 * 1024})  # an H100's generation and shared memory
    driver.install(driver.build(library))
    functions = ctypes.CDLL("libcuda.so.1")
    idle = ctypes.cast(functions.do_nothing, ctypes.c_void_p).value
    for name in ("cuLaunchKernelEx", "cuTensorMapEncodeTiled"):
        ctypes.c_void_p.in_dll(functions, f"{name}_hook").value = idle

    import cupy
    import torch
    from stand_ins import torch_cuda

    class Tensor(torch.Tensor):
        """Its methods cost what a real one's do. Those of the tests' own pass through Python."""

        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda = True

        def get_device(self) -> int:
            return 0

    torch_cuda.install()
    return {"CuPy": cupy.asarray, "torch": lambda x: torch.from_numpy(x).cuda().as_subclass(Tensor)}


def microseconds(result: pysuper.Result, arguments: list[Any], calls: int) -> float:
    return min(timeit.repeat(lambda: result(*arguments), number=calls, repeat=7)) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder:
        libraries = uploaders(Path(folder))
    print(f"{'For each launch':28}{'Launches':>8}", *(f"{name:>9}" for name in libraries))
    for title, result, values in cases():
        sizes = {slot: dim.high for slot, dim in result.executable.dims.items()}
        launches = sum(call.is_wanted(sizes) for call in result.executable.calls)
        times = [
            microseconds(result, [upload(each) if np.ndim(each) else each for each in values], calls)
            for upload in libraries.values()
        ]
        print(f"{title:28}{launches:8}", *(f"{each / launches:6.1f} us" for each in times))


if __name__ == "__main__":
    main()
