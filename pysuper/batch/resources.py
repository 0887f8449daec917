"""The Dask resources that send a measurement to a worker with the right GPU."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pysuper.devices import Device, models_of
from pysuper.driver.targets import is_exactly, same_hardware


class GpuWorker(NamedTuple):
    gpu: Device
    resources: Mapping[str, float]


def resource_name(gpu: Device) -> str:
    """`dask worker --resources` splits its argument at spaces, commas and equals signs."""
    return re.sub(r"[\s,=]+", "_", gpu.name)


def resources_for(target: Device, workers: Sequence[GpuWorker]) -> dict[str, int] | None:
    """Those that only workers with that GPU have, or failing that, with other forms of it."""
    for matches in (is_exactly, same_hardware):
        right = [each for each in workers if matches(each.gpu, target)]
        wrong = [each for each in workers if not matches(each.gpu, target)]
        for worker in right:
            for name in _names_of(worker.gpu):
                if worker.resources.get(name) and not any(each.resources.get(name) for each in wrong):
                    return {"GPU": 1, name: 1}
        if right and not wrong:
            return {"GPU": 1}
    return None


def why_none(target: Device, workers: Sequence[GpuWorker]) -> str:
    for worker in workers:
        if same_hardware(worker.gpu, target):
            name = resource_name(worker.gpu)
            return f'its GPUs differ, so start those workers with --resources "GPU=1 {name}=1"'
    return f"no worker that was started with --resources GPU=1 has a {target.name}"


def _names_of(gpu: Device) -> list[str]:
    """A name with spaces can be given from Python, or in Dask's configuration."""
    models = models_of(gpu.name, gpu.capability, gpu.sms)
    return [resource_name(gpu), gpu.name, *(each.name for each in models)]
