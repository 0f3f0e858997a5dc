"""Finds one owner's ranks and their child processes. A rank holds a GPU and has a communication library."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown
from hostcheck.collectors.job.activity import Activity, Mapped, Opened, read_activity, read_mapped, read_opened
from hostcheck.collectors.job.census import ProcessEntry, ReadTask
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup, read_job_id
from hostcheck.collectors.job.nccl import Asked, NcclEnvironment, namespace, read_environment
from hostcheck.collectors.job.process import RANK_VARIABLES, Process, read_process, read_variables
from hostcheck.collectors.job.torchrun import read_options
from hostcheck.collectors.libraries import VARIABLE_PREFIXES
from hostcheck.collectors.sources.base import Source

_MAX_RANKS, _MAX_ENVIRONMENTS, _MAX_ANCESTORS = 2048, 64, 16
_SHAPING = (*VARIABLE_PREFIXES, "FI_", "OFI_", "HSA_", "HOME", "LD_", "VIRTUAL_ENV", "CONDA_PREFIX")
_NOTHING_MAPPED = Mapped((), Known(frozenset(), "the process's memory map"))


class RankProcess(NamedTuple):
    """A process that holds a GPU and has a communication library. It may prove to be a launcher or a worker."""

    pid: int
    process: Process
    activity: Activity
    environment: NcclEnvironment
    environment_number: int  # the same for those of its owner's ranks that find the same settings and libraries
    owner: str
    network: str | None  # its namespace
    job_id: str | None  # by its cgroup

    @property
    def variables(self) -> Mapping[str, str]:
        """The rank's own variables, or the inherited ones if it has overwritten its own."""
        return self.process.variables.assuming(self.process.inherited)

    @property
    def has_connected(self) -> Fact[bool]:
        """Its collective library has made a connection of some kind, in this process or in the one that forked it."""
        if self.environment.version < self.environment.library.marks_connections_since:
            return Unknown(
                f"pid {self.pid}", f"its {self.environment.name} is too old to show whether it has connected"
            )
        return self.activity.pools.map(bool)


def _has_rank_number(source: Source, pid: int) -> bool:
    return not read_variables(source, pid).assuming({}).keys().isdisjoint(RANK_VARIABLES)


class RankFinder:
    def __init__(self, entries: Mapping[int, ProcessEntry], has_amd_gpus: bool, asked: Asked, needs_gpu: bool) -> None:
        self._entries, self._has_amd_gpus, self._asked = entries, has_amd_gpus, asked
        self._needs_gpu = needs_gpu
        self._parents = {entry.parent for entry in entries.values()}
        self._environments: dict[object, NcclEnvironment] = {}
        self.ranks: dict[int, RankProcess] = {}
        self.helpers: dict[int, Activity] = {}
        self.idle_launchers: list[int] = []
        self.ancestors: set[int] = set()  # those that were looked at for their variables
        self.missed: dict[int, Fact[Any]] = {}

    def tasks(self) -> Iterator[ReadTask]:
        children: dict[int, list[int]] = {}
        for pid in sorted(self._entries, key=lambda pid: pid != self._asked.pid):
            children.setdefault(self._entries[pid].parent, []).append(pid)
            yield partial(self._examine, pid)
        parents = list(self.ranks)
        while parents:
            for child in children.pop(parents.pop(), ()):
                if child not in self.ranks and child not in self.missed:
                    parents.append(child)
                    yield partial(self._read_helper, child)

    def _examine(self, pid: int, source: Source) -> None:
        mapped = read_mapped(source.unrecorded(), pid)
        if pid == self._asked.pid:
            mapped, opened = read_mapped(source, pid), read_opened(source, pid)
            self._read_rank(source, pid, mapped.assuming(_NOTHING_MAPPED), opened.assuming(Opened()))
        elif not mapped.known:
            self._miss(pid, mapped)
        elif mapped.value.can_communicate:
            if not (opened := read_opened(source, pid)).known:
                self._miss(pid, opened)
            elif read_options(source.unrecorded(), pid).or_none() is not None:
                if pid not in self._parents:
                    self._record(source, pid)
                    self.idle_launchers.append(pid)
            elif opened.value.has_gpu or (not self._needs_gpu and _has_rank_number(source, pid)):
                self._record(source, pid)
                self._read_rank(source, pid, mapped.value, opened.value)

    def _record(self, source: Source, pid: int) -> None:
        """Put into a snapshot the memory map by which a process was found."""
        if source is not source.unrecorded():
            read_mapped(source, pid)

    def _read_rank(self, source: Source, pid: int, mapped: Mapped, opened: Opened) -> None:
        process = read_process(source, pid)
        if process.variables.cause is Cause.OVERWRITTEN:
            process = process._replace(inherited=self._inherited(source, pid))
        mounts, network = (namespace(source, pid, kind) for kind in ("mnt", "net"))
        variables = process.variables.assuming(process.inherited)
        shaping = sorted(item for item in variables.items() if item[0].startswith(_SHAPING))
        is_asked = pid == self._asked.pid
        key = (is_asked, process.variables.why, process.user, mounts, network, *shaping, *mapped.libraries)
        is_new = key not in self._environments
        if len(self.ranks) >= _MAX_RANKS or (is_new and len(self._environments) >= _MAX_ENVIRONMENTS):
            self._miss(pid, Unknown(process.folder, "one user has too many ranks, or too many that differ"))
            return
        given = self._asked.variables if is_asked else {}
        environment = self._environments.get(key) or read_environment(
            source, process, mapped.libraries, self._has_amd_gpus, given
        )
        job_id = read_job_id(source, read_cgroup(source, pid).assuming(Cgroup()))
        if (activity := read_activity(source, pid, mapped, opened)).known:
            self._environments[key] = environment
            owner, number = self._entries[pid].owner, list(self._environments).index(key)
            self.ranks[pid] = RankProcess(pid, process, activity.value, environment, number, owner, network, job_id)
        else:
            self._miss(pid, activity)

    def _inherited(self, source: Source, pid: int) -> Mapping[str, str]:
        """Return the variables of the nearest readable ancestor that has the same owner and container."""
        mounts = namespace(source, pid, "mnt")
        for _ in range(_MAX_ANCESTORS):
            pid = self._entries[pid].parent
            if pid not in self._entries or namespace(source, pid, "mnt") != mounts:
                break
            self.ancestors.add(pid)
            if (variables := read_variables(source, pid)).known:
                return variables.value
        return {}

    def _read_helper(self, pid: int, source: Source) -> None:
        opened = read_opened(source, pid)
        activity = read_activity(source, pid, _NOTHING_MAPPED, opened.value) if opened.known else None
        if activity is not None and activity.known:
            self.helpers[pid] = activity.value
        else:
            self._miss(pid, opened if activity is None else activity)

    def _miss(self, pid: int, why: Fact[Any]) -> None:
        if not why.absent:  # it has ended
            self.missed[pid] = why
