"""Shows on stderr what a command is doing: a spinner on a terminal, and elsewhere a line now and then."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress as Display
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

Show = Callable[[str], None]

FIRST_WAITS = (5.0, 5.0, 10.0, 10.0)  # seconds before each line, so that short work prints none
LATER_WAIT = 30.0


def showing(name: str) -> contextlib.AbstractContextManager[Show]:
    console = Console(stderr=True)
    return _spinner(name, console) if console.is_terminal else logging_lines(name)


@contextlib.contextmanager
def _spinner(name: str, console: Console) -> Iterator[Show]:
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Display(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(name, total=None)
        yield lambda activity: display.update(task, description=f"{name}: {activity}")


@contextlib.contextmanager
def logging_lines(name: str) -> Iterator[Show]:
    """A thread prints them, since one activity may last for minutes."""
    started, done, latest = time.monotonic(), threading.Event(), "working"

    def show(activity: str) -> None:
        nonlocal latest
        latest = activity

    def print_lines() -> None:
        for seconds in itertools.chain(FIRST_WAITS, itertools.repeat(LATER_WAIT)):
            if done.wait(seconds):
                return
            print(
                f"pysuper: {time.monotonic() - started:.0f} s: {name}: {latest}", file=sys.stderr, flush=True
            )

    printer = threading.Thread(target=print_lines, daemon=True)
    printer.start()
    try:
        yield show
    finally:
        done.set()
        printer.join()
