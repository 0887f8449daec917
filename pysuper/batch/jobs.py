"""Runs a manifest's jobs on a pool. Each result is cached and written the moment that it arrives."""

import contextlib
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from pysuper.batch import pools
from pysuper.batch.manifest import Job
from pysuper.batch.pools import LocalPool, Pool
from pysuper.draw.page import write_page
from pysuper.driver import cache, samples
from pysuper.driver.options import TIMEOUT
from pysuper.export.names import check_name
from pysuper.graph import Graph
from pysuper.loading import programs
from pysuper.report import Report
from pysuper.support.identifiers import identifier
from pysuper.support.workers import explain


@dataclass(frozen=True)
class Outcome:
    job: Job
    seconds: float
    report: Report | None = None
    failure: str = ""  # why there is no report


@dataclass(frozen=True)
class Choices:
    """What all the jobs have in common."""

    out: Path | None = None  # exports go to a folder in it for each target
    measure: bool | None = None
    cache: bool = True
    finalists: bool = False  # whether they are saved beside each export
    timeout: float = TIMEOUT
    python: Sequence[str] = ()  # the libraries that each export gets a module for


def run_jobs(jobs: Sequence[Job], pool: Pool, choices: Choices) -> Generator[Outcome, None, None]:
    """The outcomes, as they come. It closes the pool."""
    # The programs' files are on this machine, and tracing runs their code.
    tracers = pool if isinstance(pool, LocalPool) else LocalPool(pools.shares_of_cores(None))

    def outcome(job: Job) -> Outcome:
        started = time.perf_counter()
        try:
            check_name(job.name)
            report = _search(job, tracers.call(_open, job), pool, choices)
        except Exception as error:
            return Outcome(job, time.perf_counter() - started, failure=explain(error))
        return Outcome(job, time.perf_counter() - started, report)

    with ThreadPoolExecutor(pool.slots) as threads, contextlib.closing(pool), contextlib.closing(tracers):
        try:
            for done in as_completed([threads.submit(outcome, job) for job in jobs]):
                yield done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _search(job: Job, graph: Graph, pool: Pool, choices: Choices) -> Report:
    ref_input = programs.read_arrays(Path(job.ref_input), graph) if job.ref_input else None
    samples.check_ref_input(graph, ref_input)
    options = pool.options(
        job.target,
        choices.measure,
        cache=choices.cache,
        budget=job.budget,
        ref_input=ref_input,
        allow_tf32=job.allow_tf32,
        timeout=choices.timeout,
        max_workspace=job.max_workspace,
    )
    folder = choices.out and choices.out / identifier(options.device.name).rstrip("_")
    if choices.finalists and folder:
        finalists = pool.call(pools.finalists, graph, options)
        finalists.save(folder / f"{job.name}.finalists")
        result = finalists[0]
    else:
        result = cache.remembered(graph, options, lambda: pool.best(graph, options))
    if folder:
        cuda, *_ = result.export(folder, job.name, python=choices.python)
        write_page(cuda, graph, result, options.device)
    return result.report


def _open(job: Job) -> Graph:
    return programs.open_alone(job.program, job.inputs, job.dims)
