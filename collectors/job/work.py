"""Reads how the kernel has scheduled each process of a job, and how much the process has written."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.job.census import ReadTask, run_fairly
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.sources.base import Budget, Source, keep_lines

_BUDGET = Budget("work", 0.05)
_MAX_BYTES = 4096


class Scheduled(NamedTuple):
    """The nanoseconds that a process's main thread has spent on a CPU, and in the queue for one."""

    ran: int
    queued: int


class Work(NamedTuple):
    """What one process has done since it started."""

    state: Fact[str]  # the kernel's letter: R, S, D, T and so on. It is absent if the process has ended
    scheduled: Fact[Scheduled]
    written: Fact[int]  # bytes, to files, pipes and most sockets


def read_work(source: Source, processes: Processes) -> Mapping[int, Work]:
    """Return by pid the work of the ranks and of the processes that they started."""
    found: dict[int, Work] = {}

    def read(pid: int, budgeted: Source) -> None:
        folder = f"/proc/{pid}"
        state = budgeted.text(f"{folder}/stat", None, _MAX_BYTES).map(lambda text: text.rpartition(")")[2].split()[0])
        scheduled = budgeted.text(f"{folder}/schedstat", None, _MAX_BYTES).map(_parse_schedstat)
        written = budgeted.text(f"{folder}/io", keep_lines("wchar:"), _MAX_BYTES).map(lambda text: int(text.split()[1]))
        found[pid] = Work(state, scheduled, written)

    tasks: dict[str, list[ReadTask]] = {}
    owners = {rank.pid: rank.owner for rank in processes.ranks}
    for pid, helper in processes.helpers.items():  # A parent comes before its children.
        owners[pid] = owners.get(helper.parent, "")
    for pid, owner in owners.items():
        tasks.setdefault(owner, []).append(partial(read, pid))
    run_fairly(source, _BUDGET, {owner: iter(each) for owner, each in tasks.items()})
    return found


def _parse_schedstat(text: str) -> Scheduled:
    ran, queued, _ = map(int, text.split())
    if not ran:
        raise ValueError("a kernel without scheduler statistics shows zeros")
    return Scheduled(ran, queued)
