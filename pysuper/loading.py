"""Opens whatever pysuper can save."""

import os
from pathlib import Path

from pysuper import frontend
from pysuper.graph import Graph
from pysuper.result import Result
from pysuper.runtime import archive


def load(path: str | os.PathLike[str]) -> Graph | Result:
    """The graph in a file, or the result that `Result.save` wrote there."""
    is_result = isinstance(path, str | os.PathLike) and archive.is_archive(Path(path))
    return Result.load(Path(path)) if is_result else frontend.load(path)
