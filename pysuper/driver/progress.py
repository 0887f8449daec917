"""Lets a caller watch a search and end it early, keeps its deadline, and times its phases."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

_log = logging.getLogger("pysuper")


class Progress:
    """Of one call, whose budget runs from when this is made."""

    def __init__(self, show: Callable[[str], None] = _log.info) -> None:
        self.seconds: dict[str, float] = {}
        self.interrupted = False
        self.was_hurried = False  # something was left out for lack of time
        self.show = show
        self._started, self._deadline = time.monotonic(), math.inf
        self._stop_search: Callable[[], None] = lambda: None
        self._parts: list[Progress] = []
        self._is_abandoned = False

    def set_budget(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else self._started + seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def must_hurry(self) -> bool:
        """Whether to leave out work that a result can do without. Ask only if there is some."""
        self.was_hurried |= self.interrupted or not self.seconds_left
        return self.was_hurried

    @contextlib.contextmanager
    def phase(self, name: str, activity: str) -> Iterator[None]:
        if self._is_abandoned:
            raise CancelledError
        self.show(activity)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def interrupt(self) -> None:
        """Makes the search answer with its best so far. A signal handler may call this."""
        self.interrupted = True
        self._stop_search()
        for part in self._parts:
            part.interrupt()

    def abandon(self) -> None:
        """Nobody waits for the answer any more, so the next phase raises."""
        self._is_abandoned = True
        for part in self._parts:
            part.abandon()
        self.interrupt()

    def on_interrupt(self, stop_search: Callable[[], None]) -> None:
        self._stop_search = stop_search
        if self.interrupted:
            stop_search()

    def for_part(self, name: str) -> Progress:
        """For one of several searches that run side by side. It has its own times, but the same deadline."""
        part = Progress(lambda activity: self.show(f"{name}: {activity}"))
        self._parts.append(part)
        part.interrupted |= self.interrupted
        part._is_abandoned |= self._is_abandoned
        part._started, part._deadline = self._started, self._deadline
        return part
