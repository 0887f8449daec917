"""Finds the GPU that is present, through the CUDA driver alone: importing CuPy takes seconds."""

import contextlib
import dataclasses
import fcntl
import functools
import importlib.util
import math
import os
import tempfile
import warnings
from collections.abc import Iterator

from cuda.bindings import driver

from pysuper.devices import Device, models_of, nearest_known
from pysuper.errors import Error
from pysuper.ir._core import ARCHITECTURES
from pysuper.runtime import nvrtc

OLDEST_CAPABILITY = min(ARCHITECTURES)
TOLERANCE = 0.04  # published figures are rounded
CUPY_HINT = "install pysuper with the extra cu13 (or cu12, for a driver older than 580)"


class NoGpuError(Error):
    """No GPU can be used. The message says why."""


class OldGpuError(NoGpuError):
    """The GPU present is older than any that pysuper supports."""


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def require_gpu() -> Device:
    """The current GPU, if kernels can be run on it."""
    gpu = describe_gpu()
    if not has_cupy():
        raise NoGpuError(f"CuPy is not installed; {CUPY_HINT}")
    return gpu


def present_gpu() -> Device | None:
    try:
        return describe_gpu()
    except OldGpuError as error:
        warnings.warn(f"{error}, so it is not used", stacklevel=1)
        return None
    except NoGpuError:
        return None


def describe_gpu(ordinal: int | None = None) -> Device:
    """The GPU with this number; left out, it is the calling thread's current one."""
    _start_driver()
    ordinal = current_ordinal() if ordinal is None else ordinal
    attribute = functools.partial(_attribute, ordinal)
    name = driver.cuDeviceGetName(256, ordinal)[1].partition(b"\0")[0].decode()
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    if capability < OLDEST_CAPABILITY:
        raise OldGpuError(f"the {name} is sm_{capability}, and pysuper needs sm_{OLDEST_CAPABILITY} or later")
    sms = attribute("MULTIPROCESSOR_COUNT")
    nearest = [*models_of(name, capability, sms), nearest_known(name, capability, sms)][0]
    clock_mhz = attribute("CLOCK_RATE") / 1e3 or nearest.clock_mhz
    memory_gbps = 2 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8e6
    # The driver does not tell arithmetic rates, so they are scaled from the nearest known GPU.
    scale = sms * clock_mhz / (nearest.sms * nearest.clock_mhz)
    reported = dataclasses.replace(
        nearest,
        name=name,
        capability=capability,
        sms=sms,
        clock_mhz=clock_mhz,
        shared_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        l2_bytes=attribute("L2_CACHE_SIZE") or nearest.l2_bytes,
        memory_gbps=memory_gbps or nearest.memory_gbps,
        tensor_tflops=nearest.tensor_tflops * scale,
        float32_tflops=nearest.float32_tflops * scale,
    )
    return recognized(reported)


def recognized(reported: Device) -> Device:
    """The known GPU that has this one's name and figures, or else itself."""
    models = models_of(reported.name, reported.capability, reported.sms)
    return models[0] if models and _has_figures_of(reported, models[0]) else reported


def _has_figures_of(reported: Device, known: Device) -> bool:
    """A card that its maker clocks higher is still that card."""
    return (
        reported.clock_mhz >= (1 - TOLERANCE) * known.clock_mhz
        and math.isclose(reported.memory_gbps, known.memory_gbps, rel_tol=TOLERANCE)
        and math.isclose(reported.l2_bytes, known.l2_bytes, rel_tol=TOLERANCE)
    )


def current_ordinal() -> int:
    _start_driver()
    status, current = driver.cuCtxGetDevice()
    return 0 if status else int(current)


@contextlib.contextmanager
def turn_on_gpu(ordinal: int, *, alone: bool = True) -> Iterator[None]:
    """Waits until no other pysuper process is timing on this GPU, nor, if `alone`, using it in a turn."""
    place = "-".join(str(_attribute(ordinal, f"PCI_{part}_ID")) for part in ("DOMAIN", "BUS", "DEVICE"))
    path = os.path.join(tempfile.gettempdir(), f"pysuper-gpu-{place}.lock")
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # without the lock, times may be noisier but nothing is wrong
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    _start_driver()
    version = driver.cuDriverGetVersion()[1]
    return version // 1000, version % 1000 // 10


def require_driver_for_nvrtc() -> None:
    """A driver loads the cubins of any NVRTC of its own major version, and of none later."""
    major = driver_version()[0]
    if major < nvrtc.version()[0]:
        raise Error(
            f"the driver is for CUDA {major}, and cannot load the code of NVRTC {nvrtc.version()[0]}; "
            f"update it, or install pysuper with the extra cu{major}"
        )


def _start_driver() -> None:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise NoGpuError("no NVIDIA driver is installed") from error
    if status:
        raise NoGpuError(f"the NVIDIA driver found no usable GPU ({status.name})")


def _attribute(ordinal: int, name: str) -> int:
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return driver.cuDeviceGetAttribute(which, ordinal)[1] or 0
