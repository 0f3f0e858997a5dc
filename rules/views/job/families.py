"""Which of the processes with a GPU and NCCL are ranks, and which only launch ranks or work for one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.job.activity import Activity
from hostcheck.collectors.job.process import LOCAL_RANK_VARIABLES, RANK_VARIABLES
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.job.ranks import RankProcess

_PLACE_VARIABLES = (*RANK_VARIABLES, *LOCAL_RANK_VARIABLES, "WORLD_SIZE")
_MAX_GENERATIONS = 32


class Family(NamedTuple):
    """A rank, and what it has started that is no rank: data loaders and other workers."""

    rank: RankProcess
    members: dict[int, Activity]  # by pid, with the rank's own


def families(processes: Processes) -> list[Family]:
    candidates = {rank.pid: rank for rank in processes.ranks}
    activities = {**processes.helpers, **{pid: rank.activity for pid, rank in candidates.items()}}
    above = {}
    for pid in activities:
        above[pid] = [each for each in _ancestors(pid, activities) if each in candidates]
    workers = {pid for pid, rank in candidates.items() if above[pid] and _is_copy(rank, candidates[above[pid][0]])}
    parents = {ancestor for pid in candidates.keys() - workers for ancestor in above[pid]}
    launchers = {pid for pid in parents if not candidates[pid].has_connected.assuming(False)}
    found = {pid: Family(rank, {}) for pid, rank in candidates.items() if pid not in workers | launchers}
    for pid, activity in activities.items():
        if head := next((each for each in (pid, *above[pid]) if each in found), None):
            found[head].members[pid] = activity
    return list(found.values())


def _ancestors(pid: int, activities: Mapping[int, Activity]) -> Iterator[int]:
    """List a process's ancestors, nearest first."""
    for _ in range(_MAX_GENERATIONS):
        pid = activities[pid].parent
        if pid not in activities:
            return
        yield pid


def _is_copy(child: RankProcess, parent: RankProcess) -> bool:
    """True for a fork of a rank: it has its parent's place in the job, and no NCCL connection of its own."""
    has_own_pool = not child.activity.pools.assuming(frozenset()) <= parent.activity.pools.assuming(frozenset())
    return not has_own_pool and all(
        child.variables.get(name) == parent.variables.get(name) for name in _PLACE_VARIABLES
    )
