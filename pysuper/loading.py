"""Opens whatever pysuper can save."""

import os
from pathlib import Path

from pysuper import frontend
from pysuper.graph import Graph
from pysuper.result import Finalists, Result, open_saved
from pysuper.runtime import archive


def load(path: str | os.PathLike[str]) -> Graph | Result | Finalists:
    """The graph in a file, or the result or the finalists that were saved there."""
    is_result = isinstance(path, str | os.PathLike) and archive.is_archive(Path(path))
    return open_saved(Path(path)) if is_result else frontend.load(path)
