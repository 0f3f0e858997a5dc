"""Asks Slurm for a job's hosts."""

import os
from typing import NamedTuple

from hostcheck.fleet.hostlist import expand


class Allocation(NamedTuple):
    """The hosts that Slurm has given to a job."""

    job: str
    hosts: list[str]


def current_allocation() -> Allocation | None:
    """Return the allocation that this process runs in, as under `sbatch` or `salloc`, or None outside of one."""
    job, listed = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST")
    return Allocation(job, expand(listed)) if job and listed else None
