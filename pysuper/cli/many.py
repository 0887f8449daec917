"""`pysuper search` on a manifest. Exits 1 if a program failed; the others are still done."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

from pysuper import batch
from pysuper.batch.cluster import ClusterPool
from pysuper.batch.pools import shares_of_cores
from pysuper.cli import gradients, shared, status
from pysuper.errors import Error

MOST_WORKERS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a manifest").add_mutually_exclusive_group()
    group.add_argument(
        "--workers", type=int, metavar="N", help="processes on this machine (default: one a core)"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on instead")


def run(arguments: argparse.Namespace) -> int:
    for option in ("input", "dim", "name", "ref_input"):
        if getattr(arguments, option):
            raise Error(f"--{option.replace('_', '-')} is for one program; a manifest gives it for each")
    for option in ("fix", "runner_up", *gradients.DERIVATIVES):
        if getattr(arguments, option):
            raise Error(f"--{option.replace('_', '-')} is for one program, not for a manifest")
    if arguments.workers is not None and not 1 <= arguments.workers <= MOST_WORKERS:
        raise Error(f"--workers must be from 1 to {MOST_WORKERS}, not {arguments.workers}")
    targets = [
        str(Path(each).absolute()) if each.lower().endswith(".json") else each
        for each in shared.targets_of(arguments)
    ]
    defaults = {
        "targets": targets or None,
        "budget": arguments.budget,
        "allow_tf32": arguments.allow_tf32,
        "max_workspace": arguments.max_workspace,
    }
    jobs = batch.read_manifest(Path(arguments.program), defaults)
    pool = (
        ClusterPool(arguments.scheduler)
        if arguments.scheduler
        else batch.LocalPool(shares_of_cores(arguments.workers))
    )
    choices = batch.Choices(
        arguments.out,
        arguments.measure,
        not arguments.no_cache,
        arguments.finalists,
        arguments.timeout,
        arguments.python,
    )

    outcomes: dict[batch.Job, batch.Outcome] = {}
    with (
        contextlib.closing(batch.run_jobs(jobs, pool, choices)) as arriving,
        status.logging_lines("search") as show,
    ):
        show(f"0 of {len(jobs)} done")
        for outcome in arriving:
            outcomes[outcome.job] = outcome
            show(f"{len(outcomes)} of {len(jobs)} done")
            if not arguments.json:
                print(f"[{len(outcomes)}/{len(jobs)}] {_line(outcome, arguments.explain)}", flush=True)
    failed = sum(each.report is None for each in outcomes.values())
    if arguments.json:
        print(json.dumps([_fields(outcomes[job]) for job in jobs], indent=1))
    else:
        print(
            f"\n{len(jobs) - failed} done, {failed} failed."
            + f" Wrote to {arguments.out}" * bool(arguments.out)
        )
    return int(failed > 0)


def _line(outcome: batch.Outcome, in_full: bool) -> str:
    job, report = outcome.job, outcome.report
    if report is None:
        return f"{job.name}{f' for {job.target}' if job.target else ''} failed: {outcome.failure}"
    headline = job.name + report.headline().removeprefix(report.name)
    line = f"{headline} ({'cached' if report.cached else f'{outcome.seconds:.1f} s'})"
    return f"{line}\n\n{report.explain()}\n" if in_full else line


def _fields(outcome: batch.Outcome) -> dict[str, Any]:
    job, report = outcome.job, outcome.report
    if report is None:
        return {"name": job.name, "target": job.target, "failure": outcome.failure}
    return {"name": job.name, "target": report.target, "report": json.loads(report.to_json())}
