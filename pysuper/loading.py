"""Opens whatever pysuper can save."""

import os
from pathlib import Path

from pysuper import frontend
from pysuper.graph import Graph
from pysuper.result import Finalists, Result, open_saved
from pysuper.runtime import archive


def load(path: str | os.PathLike[str], sizes: frontend.Sizes | None = None) -> Graph | Result | Finalists:
    """The graph in a file (JSON, .onnx or .pt2), or the result or the finalists that were saved there.

    Args:
        sizes: For a model, the number that a symbolic dimension stands for, or an input's shape, by name.
    """
    is_result = isinstance(path, str | os.PathLike) and archive.is_archive(Path(path))
    return open_saved(Path(path)) if is_result else frontend.load(path, sizes)
