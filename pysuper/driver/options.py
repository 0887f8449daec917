"""What a user may ask of a search, checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from pysuper.devices import Device
from pysuper.driver._search import PlannedPieces
from pysuper.driver.steering import Fix, Steering
from pysuper.driver.targets import Target, resolve_target, same_hardware
from pysuper.errors import Error
from pysuper.runtime import hardware

TIMEOUT = 20  # seconds for one run of a candidate on the GPU
LONGEST_TIMEOUT = 86_400


@dataclass(frozen=True)
class Options:
    device: Device
    measure: bool = False
    cache: bool = False
    budget: float | None = None
    ref_input: Sequence[Any] | None = None
    allow_tf32: bool = False
    timeout: float = TIMEOUT
    steering: Steering = field(default_factory=Steering)
    planned: PlannedPieces | None = field(default=None, compare=False, repr=False)

    def sharing_pieces(self) -> "Options":
        """For searches of related graphs, one after another. A piece that several have is planned once."""
        return self if self.planned else replace(self, planned=PlannedPieces())

    @classmethod
    def from_user(
        cls,
        target: Target = None,
        measure: bool | None = None,
        cache: bool = True,
        budget: float | None = None,
        ref_input: Sequence[Any] | None = None,
        allow_tf32: bool = False,
        timeout: float = TIMEOUT,
        max_workspace: int | None = None,
        runner_up: int | None = None,
        fix: Fix | None = None,
    ) -> "Options":
        if not (isinstance(timeout, Real) and 0 < timeout <= LONGEST_TIMEOUT):
            raise Error(
                f"timeout must be a number of seconds, over 0 and up to {LONGEST_TIMEOUT}, not {timeout!r}"
            )
        if budget is not None and not (isinstance(budget, Real) and 0 <= budget <= math.inf):
            raise Error(f"budget must be a number of seconds, zero or more, not {budget!r}")
        if ref_input is not None and not isinstance(ref_input, list | tuple):
            raise Error(
                f"ref_input must be a list with an array for each input, not {type(ref_input).__name__}"
            )
        for name, flag in {"measure": measure, "cache": cache, "allow_tf32": allow_tf32}.items():
            if not (flag is None or isinstance(flag, int | np.bool_)):  # the string "false" is true
                raise Error(f"{name} must be True or False, not {flag!r}")
        device = resolve_target(target)
        seconds = None if budget in (None, math.inf) else float(budget or 0)
        measuring = _will_measure(measure, device)
        steering = Steering.from_user(max_workspace, runner_up, fix)
        return cls(
            device, measuring, bool(cache), seconds, ref_input, bool(allow_tf32), float(timeout), steering
        )


def _will_measure(measure: bool | None, device: Device) -> bool:
    if measure is not None and not measure:
        return False
    try:
        gpu = hardware.require_gpu()
        if not same_hardware(gpu, device):
            raise hardware.NoGpuError(f"the target is {device.name}, but the GPU here is {gpu.name}")
    except hardware.NoGpuError as error:
        if measure:
            raise Error(f"cannot measure: {error}. Leave `measure` out to rely on the model") from None
        return False
    return True
