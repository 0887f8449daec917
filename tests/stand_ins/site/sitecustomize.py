"""With this folder on PYTHONPATH, every Python process starts with the stand-in GPU, child processes too."""

import os
import sys
from importlib.machinery import PathFinder

from stand_ins import driver


class PatchTorch:
    """Importing torch takes seconds, so it is patched only in a process that asks for it."""

    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                execute(module)
                from stand_ins import torch_cuda

                torch_cuda.install()

            spec.loader.exec_module = execute_and_patch
        return spec


driver.install(os.environ["STAND_IN_LIBCUDA"])
sys.meta_path.insert(0, PatchTorch())
