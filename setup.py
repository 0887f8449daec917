"""Builds the extension modules with CMake, in a build directory that lasts between runs."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        folder = ROOT / "build" / f"cmake-{sys.implementation.cache_tag}"
        # An unactivated environment's cmake and ninja lie beside its interpreter.
        path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        environment = {**os.environ, "PATH": path}
        # An isolated build's tools are gone by the next one, so CMake must look for them again.
        configure = ["-G", "Ninja", "-UCMAKE_MAKE_PROGRAM", f"-DPython_EXECUTABLE={sys.executable}"]
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, *configure], check=True, env=environment)
        subprocess.run(["cmake", "--build", folder], check=True, env=environment)
        for extension in self.extensions:
            destination = Path(self.get_ext_fullpath(extension.name))
            destination.parent.mkdir(parents=True, exist_ok=True)
            self.copy_file(str(folder / destination.name), str(destination))


def module_name(source: Path) -> str:
    return ".".join(source.relative_to(ROOT).with_suffix("").parts)


setup(
    ext_modules=[Extension(module_name(each), []) for each in sorted(ROOT.glob("pysuper/**/*.pyx"))],
    cmdclass={"build_ext": CMakeBuild},
)
