"""Every process, with whose it is, and the order in which their owners' turns come."""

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
    owner: str  # a user, or a user in one pod: those whose work shares a part of a budget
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
    """Runs every owner's tasks. Whoever has spent least goes next, so a flood cuts off only its owner's."""
    waiting = sorted((0.0, owner) for owner in work)
    while waiting:
        _, owner = heapq.heappop(waiting)
        if task := next(work[owner], None):
            task(source.budgeted(budget, owner))
            heapq.heappush(waiting, (source.spent(budget, owner), owner))
