"""Measure the cost model's constants on this machine's GPU, and store them for later searches."""

import argparse

from pysuper.cli import status
from pysuper.driver.autotune import calibration
from pysuper.driver.targets import store_calibration
from pysuper.errors import Error
from pysuper.report import table
from pysuper.runtime import hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print them, but store nothing")


def run(arguments: argparse.Namespace) -> int:
    try:
        gpu = hardware.require_gpu()
    except hardware.NoGpuError as error:
        raise Error(f"cannot calibrate: {error}") from None
    with status.showing("calibrate") as show:
        show(f"timing the probes on {gpu.name}")
        fitted, probes = calibration.calibrate(gpu)
    rows = [
        (
            each.constant,
            f"{getattr(gpu, each.constant):.3g}",
            f"{getattr(fitted, each.constant):.3g}",
            f"{time:.1f} us",
            each.about,
        )
        for each, time in probes.items()
    ]
    print("\n".join(table([("Constant", "Built in", gpu.name, "Measured", "Of"), *rows], left=(0, 4))))
    if not arguments.dry_run:
        print(f"\nWrote {store_calibration(fitted)}; on another machine, pass that file as --target.")
    return 0
