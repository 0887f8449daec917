"""The C and the CMake example, built with nvcc. Each is a library here, whose `main` the test calls."""

import ctypes
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from stand_ins import cudart
from stand_ins.gpu import Gpu

from pysuper.cli import main

pytestmark = pytest.mark.nvcc

ROOT = Path(__file__).parents[2]


def printed_by(program, capfd):
    capfd.readouterr()
    assert program.main() == 0
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def test_the_c_program_gets_right_results(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    source = ROOT / "examples" / "from_c" / "main.c"
    command = re.search(r"pysuper (search .*?)\n \*   nvcc", source.read_text(), re.DOTALL)[1]
    arguments = shlex.split(command.replace("\\\n *", "").replace("examples/", f"{ROOT}/examples/"))
    assert main([*arguments, "--target", "a100", "--no-measure"]) == 0
    program = cudart.link(["-Ikernels", source, "kernels/project.cu"], tmp_path / "project.so", Gpu())
    assert printed_by(program, capfd) == "0 of 256 results are wrong\n"


def test_the_cmake_project_captures_two_exports_in_a_graph(tmp_path, capfd):
    tools = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    environment = os.environ | {"PATH": tools, "PYTHONPATH": os.pathsep.join(sys.path)}
    runtime = tmp_path / "cudart.o"
    settings = {
        "Python_EXECUTABLE": sys.executable,
        "CMAKE_CUDA_RUNTIME_LIBRARY": "None",
        "CMAKE_CUDA_FLAGS": " ".join(cudart.FLAGS),
        "CMAKE_CXX_FLAGS": "-fPIC",
        "CMAKE_CXX_STANDARD_LIBRARIES": f"{runtime} -shared -Wl,-Bsymbolic",
    }
    configure = ["-G", "Ninja", *(f"-D{name}={value}" for name, value in settings.items())]
    for command in (
        ["nvcc", *cudart.FLAGS, "-c", cudart.SOURCE, "-o", runtime],
        ["cmake", "-S", ROOT / "examples" / "from_cmake", "-B", tmp_path, *configure],
        ["cmake", "--build", tmp_path],
    ):
        subprocess.run(command, env=environment, check=True)
    gpu = Gpu()
    chances = re.findall(r"(\d+) in a million", printed_by(cudart.load(tmp_path / "sampler", gpu), capfd))
    assert chances == ["1000", "607", "368"]
    assert len(gpu.streams_used) == 2  # the replays made no new launch
