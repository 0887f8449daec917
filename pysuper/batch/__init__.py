"""Many programs, shapes and targets at once: on this machine's cores, or on a Dask cluster."""

from pysuper.batch.jobs import Choices, Outcome, run_jobs
from pysuper.batch.manifest import Job, is_manifest, read_manifest
from pysuper.batch.pools import LocalPool, Pool

__all__ = ["Choices", "Job", "LocalPool", "Outcome", "Pool", "is_manifest", "read_manifest", "run_jobs"]
