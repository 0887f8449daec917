"""Keeps results on disk, under a hash of all that can change them, and the checkpoints of unfinished tuning.

Every file is written whole and then renamed, so processes share the folder without locks.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pysuper.devices import Device
from pysuper.driver.options import Options
from pysuper.driver.preparation import assumptions
from pysuper.driver.retesting import holds_on
from pysuper.driver.samples import typical, values_of
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.ir.specs import to_host
from pysuper.result import Result, open_with_remarks, save_with_remarks
from pysuper.runtime import nvrtc
from pysuper.support.files import cache_folder

MOST_BYTES = 2**30  # then the entries used longest ago go
RESULT, CHECKPOINT = ".pysuper", ".checkpoint"
_OURS = re.compile(rf"[0-9a-f]{{64}}(\{RESULT}|\{CHECKPOINT})")


def remembered(
    graph: Graph, options: Options, search: Callable[[], Result], examples: Sequence[Any] = ()
) -> Result:
    """What `search` gives, or an earlier result.

    A cache that is damaged or cannot be written costs time and nothing else.
    """
    key = key_of(graph, options, examples)
    return recalled(key, graph, examples) or remember(key, search())


def key_of(graph: Graph, options: Options, examples: Sequence[Any]) -> str | None:
    """None without a cache. A plan for short lengths, say, is not taken for one for long ones."""
    if not options.cache:
        return None
    assumed = assumptions(graph, typical(graph, examples, options.ref_input), options.device)
    return result_key("\n".join([graph.to_json(), *assumed]), options)


def recalled(key: str | None, graph: Graph, examples: Sequence[Any]) -> Result | None:
    """An earlier result, if it is accurate on these examples too."""
    if key and (found := find(key)):
        return found[0] if holds_on(found[0].executable, values_of(examples, len(graph.inputs))) else None
    return None


def remember(key: str | None, result: Result) -> Result:
    if key:
        keep(key, result)
    return result


def find(key: str) -> tuple[Result, Any] | None:
    """What `keep` was given."""
    path = cache_folder() / f"{key}{RESULT}"
    with contextlib.suppress(Error):
        found, remarks = open_with_remarks(path)
        if isinstance(found, Result):
            with contextlib.suppress(OSError):
                os.utime(path)
            return found.with_report(dataclasses.replace(found.report, cached=True)), remarks
    return None


def keep(key: str, result: Result, remarks: Any = None) -> None:
    """`remarks` is any JSON."""
    constants = sum(each.nbytes for each in result.executable.constants.values())
    if not result.report.stopped_early and constants < MOST_BYTES:  # or it would only push the others out
        with contextlib.suppress(Error):
            save_with_remarks(cache_folder() / f"{key}{RESULT}", result, remarks)
        trim(MOST_BYTES)


def checkpoint(graph: Graph, options: Options, gpu: Device) -> Path:
    """Where the findings about this graph's candidates, on these inputs and this GPU, are kept."""
    facts = [gpu.name, options.allow_tf32, options.timeout]
    return cache_folder() / f"{_key(graph.to_json(), facts, options.ref_input)}{CHECKPOINT}"


def entries() -> dict[Path, os.stat_result]:
    """The cache's own files, the latest used first. Others in its folder are never touched."""
    found = {}
    with contextlib.suppress(OSError):
        for path in cache_folder().iterdir():
            with contextlib.suppress(OSError):  # another process may be trimming
                if _OURS.fullmatch(path.name):
                    found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns, reverse=True))


def trim(most_bytes: int) -> None:
    total = 0
    for path, status in entries().items():
        total += status.st_size
        if total >= most_bytes:
            with contextlib.suppress(OSError):
                path.unlink()


def result_key(program: str, options: Options) -> str:
    """A search that the budget cut short is not kept, so the budget and the inputs matter only to tuning."""
    facts = [nvrtc.version(), dataclasses.asdict(options.device), options.allow_tf32, repr(options.steering)]
    if not options.measure:
        return _key(program, facts, None)
    return _key(program, [*facts, options.budget, options.timeout], options.ref_input)


def _key(program: str, facts: Sequence[Any], arrays: Sequence[Any] | None) -> str:
    digest = hashlib.sha256(json.dumps([_build(), facts, arrays is None]).encode())
    digest.update(program.encode())
    for array in arrays or ():
        digest.update(repr(array).encode() if isinstance(array, int | float) else to_host(array).tobytes())
    return digest.hexdigest()


@functools.cache
def _build() -> list[tuple[str, int, int]]:
    """Identifies this very build, since a checkout changes while its version number stays."""
    root, files = str(Path(__file__).parents[1]), []
    for folder, children, names in os.walk(root, followlinks=True):
        children[:] = [each for each in children if each != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names):
            status = os.stat(path)
            files.append((path.removeprefix(root), status.st_size, status.st_mtime_ns))
    return sorted(files)
