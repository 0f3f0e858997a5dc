"""Finds each process's owner, and shares the reading time fairly between owners."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.job.activity import read_birth
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup
from hostcheck.collectors.job.process import Status, read_status
from hostcheck.collectors.sources.base import Budget, Source

ReadTask = Callable[[Source], None]


class ProcessEntry(NamedTuple):
    owner: str  # a user, or a user in one pod. A budget is shared out by owner
    parent: int
    is_kernel_thread: bool = False


def read_entry(source: Source, pid: int) -> Fact[ProcessEntry]:
    def entry(status: Status) -> ProcessEntry:
        is_contained = len(status.get("NSpid", ())) > 1
        pod = read_cgroup(source, pid).assuming(Cgroup()).pod_uid if is_contained else None
        parent = int(status["PPid"][0]) if "PPid" in status else read_birth(source, pid).assuming((0, 0))[0]
        return ProcessEntry(f"uid {status['Uid'][0]} {pod or ''}", parent, status.get("Kthread") == ["1"])

    return read_status(source, pid).map(entry)


def run_fairly(source: Source, budget: Budget, work: Mapping[str, Iterator[ReadTask]]) -> None:
    """Run every owner's tasks.

    The owner who has used least of the budget goes next, so a user with too many processes cannot crowd out the others.
    """
    waiting = sorted((0.0, owner) for owner in work)
    while waiting:
        _, owner = heapq.heappop(waiting)
        if task := next(work[owner], None):
            task(source.budgeted(budget, owner))
            heapq.heappush(waiting, (source.spent(budget, owner), owner))
