"""These tests run on a GPU. Without one, test_stand_in_gpu.py runs them on the stand-in."""

import pytest

from pysuper.runtime import hardware


@pytest.fixture(autouse=True)
def gpu():
    try:
        return hardware.require_gpu()
    except hardware.NoGpuError as error:
        pytest.skip(str(error))


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch
