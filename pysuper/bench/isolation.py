"""Runs a job in a process of its own: an illegal access on a GPU ruins a process for good."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Failure:
    failure: str


def isolated(job: Callable[..., Answer], *arguments: Any, seconds: float) -> Answer | Failure:
    """What `job(*arguments)` returns, unless it raises, dies or takes longer than `seconds`."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(writer, job, arguments))
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(max(seconds, 0)) else Failure(f"no answer in {seconds:.0f} s")
    except EOFError:
        process.join()
        return Failure(f"its process died with exit code {process.exitcode}")
    finally:
        process.kill()
        process.join()
        reader.close()


def failure_of(error: Exception) -> Failure:
    return Failure(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def _answer(writer: Connection, job: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        writer.send(job(*arguments))
    except Exception as error:
        writer.send(failure_of(error))
