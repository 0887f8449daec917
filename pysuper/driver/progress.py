"""Lets a caller watch a search and end it early, and times its phases."""

import contextlib
import time
from collections.abc import Callable, Iterator


class Progress:
    def __init__(self, show: Callable[[str], None] = lambda activity: None) -> None:
        self.seconds: dict[str, float] = {}
        self.interrupted = False
        self._show = show
        self._stop_search: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def phase(self, name: str, activity: str) -> Iterator[None]:
        self._show(activity)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def interrupt(self) -> None:
        """Makes the search answer with its best so far. A signal handler may call this."""
        self.interrupted = True
        self._stop_search()

    def on_interrupt(self, stop_search: Callable[[], None]) -> None:
        self._stop_search = stop_search
        if self.interrupted:
            stop_search()
