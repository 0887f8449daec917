"""Keeps results on disk, under a hash of all that can change them."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import pysuper
from pysuper.driver.options import Options
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.result import Result
from pysuper.runtime import archive, nvrtc

MOST_BYTES = 2**30  # then the entries used longest ago go


def folder() -> Path:
    if chosen := os.environ.get("PYSUPER_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "pysuper"


def remembered(graph: Graph, options: Options, search: Callable[[], Result]) -> Result:
    """What `search` gives. A cache that is damaged or cannot be written costs time and nothing else."""
    if not options.cache or options.ref_input is not None:
        return search()
    path = folder() / f"{_key(graph, options)}{archive.SUFFIX}"
    with contextlib.suppress(Error):
        result = Result.load(path)
        result.report = dataclasses.replace(result.report, cached=True)
        with contextlib.suppress(OSError):
            path.touch()
        return result
    result = search()
    if not result.report.stopped_early:
        with contextlib.suppress(Error, OSError):
            result.save(path)
            _trim()
    return result


def _key(graph: Graph, options: Options) -> str:
    """The budget is no part of it: only a search that ran to its end is kept."""
    device = dataclasses.asdict(options.device)
    facts = json.dumps([_product(), nvrtc.version(), device, options.measure, options.allow_tf32])
    return hashlib.sha256((facts + graph.to_json()).encode()).hexdigest()


@functools.cache
def _product() -> list[tuple[str, int, int]]:
    """Identifies this very build, since a checkout changes while its version number stays."""
    root = Path(pysuper.__file__).parent
    files = sorted(path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return [(str(path.relative_to(root)), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def _trim() -> None:
    entries = {path: path.stat() for path in folder().glob(f"{'[0-9a-f]' * 64}{archive.SUFFIX}")}
    total = 0
    for path in sorted(entries, key=lambda each: entries[each].st_mtime_ns, reverse=True):
        total += entries[path].st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
