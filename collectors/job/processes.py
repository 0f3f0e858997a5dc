"""Collects the ranks of running jobs, the daemons that launch them, and the owners of queue pairs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Unknown
from hostcheck.collectors.job.activity import Activity, read_mapped
from hostcheck.collectors.job.census import ProcessEntry, read_entry, run_fairly
from hostcheck.collectors.job.daemons import KUBELETS, LAUNCHERS, is_daemon, read_daemon_name
from hostcheck.collectors.job.launch import outgrows_host
from hostcheck.collectors.job.nccl import Asked, has_only_amd_gpus
from hostcheck.collectors.job.process import Process, read_process
from hostcheck.collectors.job.ranks import RankFinder, RankProcess
from hostcheck.collectors.machine.pci import PciTree
from hostcheck.collectors.nic.queue_pairs import QueuePair, read_queue_pairs
from hostcheck.collectors.sources.base import Budget, Source

__all__ = ["LAUNCHERS", "Processes", "RankProcess", "read_processes"]

# Together with the budget for the ranks' sockets, these stay within the deadline.
_CENSUS, _RANKS = Budget("census", 0.2), Budget("ranks", 0.5)
_OTHERS = "other processes"
_NOT_SCANNED = Unknown("/proc", "processes were not read")


class Processes(NamedTuple):
    ranks: tuple[RankProcess, ...] = ()
    daemons: Fact[tuple[Process, ...]] = _NOT_SCANNED
    missed: Fact[Any] | None = _NOT_SCANNED  # why some processes could not be looked at
    queue_pairs: Fact[tuple[QueuePair, ...]] = _NOT_SCANNED  # those of user processes; read only if a rank may use one
    shares_rdma_across_namespaces: bool = False
    helpers: Mapping[int, Activity] = {}  # by pid, the other processes that ranks have started
    incomplete: Mapping[str, Fact[Any]] = {}  # by owner, why its jobs may have processes that were not read
    idle_launchers: Mapping[int, str] = {}  # by pid, the owner of each torchrun that has started no rank

    def runs(self, *names: str) -> Fact[bool]:
        return self.daemons.map(lambda daemons: any(daemon.name in names for daemon in daemons))

    @property
    def is_node(self) -> Fact[bool]:
        """The host is a Kubernetes node."""
        return self.runs(*KUBELETS)


class _Census(NamedTuple):
    by_owner: dict[str, dict[int, ProcessEntry]]
    daemons: list[int]
    missed: dict[int, Fact[Any]]
    unnamed: dict[int, Fact[Any]]  # those that could be daemons without our seeing it


def read_processes(source: Source, pci: Fact[PciTree], asked: Asked, needs_gpu: bool = True) -> Processes:
    everyone = source.unrecorded().listing("/proc", str.isdecimal)
    # Whoever asks about one process gets it, however many come before it.
    pids = sorted(map(int, everyone.assuming([])), key=lambda pid: (pid != asked.pid, pid))
    census, has_amd_gpus = _take_census(source.unrecorded(), pids), has_only_amd_gpus(source, pci)
    finders = {owner: RankFinder(each, has_amd_gpus, asked, needs_gpu) for owner, each in census.by_owner.items()}
    run_fairly(source, _RANKS, {owner: finder.tasks() for owner, finder in finders.items()})
    ranks = {pid: rank for finder in finders.values() for pid, rank in finder.ranks.items()}
    helpers = {pid: helper for finder in finders.values() for pid, helper in finder.helpers.items()}
    launchers = {pid: owner for owner, finder in finders.items() for pid in finder.idle_launchers}
    missed = census.missed | {pid: why for finder in finders.values() for pid, why in finder.missed.items()}
    incomplete = {owner: why for owner, finder in finders.items() for why in _not_for_lack_of_root(finder.missed)}
    daemons = [pid for pid in census.daemons if pid not in ranks or pid == asked.pid]
    if source is not source.unrecorded():
        ancestors = [pid for finder in finders.values() for pid in finder.ancestors]
        of_jobs = {*ranks, *helpers, *ancestors, *launchers}
        _record(source, of_jobs, {1, *daemons, *list(missed)[:1], *list(census.unnamed)[:1]})
    unnamed = _first_reason(everyone, census.unnamed)
    processes = Processes(
        ranks=tuple(ranks[pid] for pid in sorted(ranks)),
        daemons=everyone.map(lambda _: tuple(read_process(source, pid, with_variables=False) for pid in daemons))
        if unnamed is None
        else unnamed,
        missed=_first_reason(everyone, missed),
        helpers=helpers,
        idle_launchers=launchers,
        incomplete=incomplete | {owner: why for why in _not_for_lack_of_root(census.missed)[:1] for owner in finders},
    )
    if not any(map(_may_use_rdma, ranks.values())):  # each queue pair costs the NIC's firmware a command
        return processes
    mode = source.attribute("/sys/module/ib_core/parameters/netns_mode")
    return processes._replace(queue_pairs=read_queue_pairs(source), shares_rdma_across_namespaces=mode.or_none() == "Y")


def _may_use_rdma(rank: RankProcess) -> bool:
    if any(transfer.library.joins_servers for transfer in rank.environment.transfers):
        return True
    return rank.has_connected.assuming(True) and outgrows_host(rank.process.variables.assuming({})) is not False


def _take_census(scan: Source, pids: Iterable[int]) -> _Census:
    census = _Census({}, [], {}, {})
    for pid in pids:
        budgeted = scan.budgeted(_CENSUS, _OTHERS)
        if (entry := read_entry(budgeted, pid)).known:
            if entry.value.is_kernel_thread:
                continue
            census.by_owner.setdefault(entry.value.owner, {})[pid] = entry.value
        elif not entry.absent:
            census.missed[pid] = entry
        name = read_daemon_name(budgeted, pid)
        is_one = is_daemon(budgeted, pid, name.value) if name.or_none() else name.map(bool)
        if is_one.or_none():
            census.daemons.append(pid)
        elif not is_one.known and not is_one.absent and not entry.absent:
            census.unnamed[pid] = is_one
    return census


def _not_for_lack_of_root(missed: Mapping[int, Fact[Any]]) -> list[Fact[Any]]:
    """Return the reasons other than missing privileges.

    Without root, even some of one's own processes cannot be read, such as ssh-agent, and those are no part of a job.
    """
    return [why for why in missed.values() if why.cause is not Cause.NEEDS_ROOT]


def _first_reason(everyone: Fact[Any], missed: Mapping[int, Fact[Any]]) -> Fact[Any] | None:
    if not everyone.known:
        return everyone
    return next((Unknown(_OTHERS, why.cause or why.why) for why in missed.values()), None)


def _record(source: Source, of_jobs: set[int], witnesses: set[int]) -> None:
    """Record in a snapshot the processes of jobs, and the `witnesses` that show whether the rest could be read."""
    source.listing("/proc", {str(pid) for pid in of_jobs | witnesses}.__contains__)
    source.attribute("/proc/1/comm")
    for pid in of_jobs | witnesses:
        read_entry(source, pid)
        if name := read_daemon_name(source, pid).or_none():
            is_daemon(source, pid, name)
    for pid in witnesses:
        read_mapped(source.budgeted(_RANKS, _OTHERS), pid)
