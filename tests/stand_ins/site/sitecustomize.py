"""With this folder on PYTHONPATH, every Python process starts with the stand-in GPU, child processes too."""

import os

from stand_ins import driver, torch_cuda

driver.install(os.environ["STAND_IN_LIBCUDA"])
torch_cuda.install()
