"""Mirage's state of the process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.runtime import hardware


@dataclass
class Config:
    verbose: bool = False
    gpu_device_id: int = 0
    bypass_compile_errors: bool = False  # it changes nothing: a search lists compile errors in its report


class GraphDataset:
    """Results of `KNGraph.superoptimize`, by the graph's contents and any further settings."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Any] = {}

    def find(self, input_graph: Graph, **settings: Any) -> Any:
        return self._found.get(self._key(input_graph, settings))

    def store(self, input_graph: Graph, optimized_graph: Any, **settings: Any) -> None:
        self._found[self._key(input_graph, settings)] = optimized_graph

    @staticmethod
    def _key(graph: Graph, settings: dict[str, Any]) -> tuple[str, str]:
        return graph.frozen().to_json(), repr(sorted(settings.items()))


global_config, graph_dataset = Config(), GraphDataset()


def set_gpu_device_id(device_id: int) -> None:
    """The GPU that `KNGraph.superoptimize` tunes on. A call runs where its inputs are."""
    if type(device_id) is not int or device_id < 0:
        raise Error(f"a GPU's id is an int, zero or more, not {device_id!r}")
    global_config.gpu_device_id = device_id


def bypass_compile_errors(value: bool = True) -> None:
    global_config.bypass_compile_errors = bool(value)


@contextlib.contextmanager
def on_chosen_gpu() -> Iterator[None]:
    if not global_config.gpu_device_id or not hardware.present_gpu():
        yield
        return
    import cupy

    if global_config.gpu_device_id >= (count := cupy.cuda.runtime.getDeviceCount()):
        raise Error(
            f"set_gpu_device_id chose GPU {global_config.gpu_device_id}, but this machine has {count}"
        )
    with cupy.cuda.Device(global_config.gpu_device_id):
        yield
