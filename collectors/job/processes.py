"""The ranks of running NCCL jobs, the daemons that launch them, and who holds queue pairs."""

from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown
from hostcheck.collectors.job.nccl import Asked, NcclEnvironment, has_only_amd_gpus, namespace, read_environment
from hostcheck.collectors.job.process import (
    RANK_VARIABLES,
    Activity,
    Process,
    read_activity,
    read_libraries,
    read_process,
    read_variables,
)
from hostcheck.collectors.machine.pci import PciTree
from hostcheck.collectors.nic.queue_pairs import QueuePair, read_queue_pairs
from hostcheck.collectors.sources.base import Source

LAUNCHERS = frozenset({"slurmd", "containerd", "dockerd", "crio", "pbs_mom"})
# The kernel cuts a name at 15 characters.
_DAEMONS = LAUNCHERS | {"kubelet", "k3s-agent", "k3s-server", "nv-fabricmanage", "nvidia-persiste"}
_NOT_SCANNED = Unknown("/proc", "processes were not read")


class Rank(NamedTuple):
    pid: int
    process: Process
    activity: Activity
    environment: NcclEnvironment


class Processes(NamedTuple):
    ranks: tuple[Rank, ...] = ()
    daemons: Fact[tuple[Process, ...]] = _NOT_SCANNED
    missed: Fact[Any] | None = _NOT_SCANNED  # why some processes could not be looked at
    queue_pairs: Fact[tuple[QueuePair, ...]] = _NOT_SCANNED  # those of user processes; read only if there is a rank
    shares_rdma_across_namespaces: bool = False

    def runs(self, *names: str) -> Fact[bool]:
        return self.daemons.map(lambda daemons: any(daemon.name in names for daemon in daemons))


def read_processes(source: Source, pci: Fact[PciTree], asked: Asked) -> Processes:
    scan = source.unrecorded()
    everyone = scan.listing("/proc", str.isdecimal)
    daemons, ranks, missed = [], [], None if everyone.known else everyone.map(bool)
    named: Fact[object] = everyone  # unknown if a process could be a daemon without our seeing it
    witnesses = {"name": 1, "rank": 1}
    for pid in sorted(map(int, everyone.assuming([]))):
        if not (name := _daemon_name(scan, pid)).known and not name.absent:
            named, witnesses["name"] = Unknown("other processes", name.why), pid
        if pid != asked.pid and name.or_none():
            daemons.append(pid)
        elif (is_rank := Known(True, "") if pid == asked.pid else _is_rank(scan, pid)).or_none():
            ranks.append(pid)
        elif not is_rank.known and not is_rank.absent:
            missed, witnesses["rank"] = Unknown("other processes", is_rank.why), pid
    # A snapshot holds only the processes that matter, and those that show whether the others could be looked at.
    shown = {str(pid) for pid in (1, *witnesses.values(), *daemons, *ranks)}
    source.listing("/proc", shown.__contains__)
    source.attribute("/proc/1/comm")
    for pid in {1, *witnesses.values()}:
        _daemon_name(source, pid)
        _is_rank(source, pid)
    processes = Processes(
        ranks=_read_ranks(source, ranks, has_only_amd_gpus(source, pci), asked),
        daemons=named.map(lambda _: tuple(read_process(source, pid, with_variables=False) for pid in daemons)),
        missed=missed,
    )
    if not ranks:
        return processes
    mode = source.attribute("/sys/module/ib_core/parameters/netns_mode")
    return processes._replace(queue_pairs=read_queue_pairs(source), shares_rdma_across_namespaces=mode.or_none() == "Y")


def _daemon_name(source: Source, pid: int) -> Fact[str]:
    """Empty for any other process."""
    return source.text(f"/proc/{pid}/comm", lambda name: name if name.strip() in _DAEMONS else "", 64)


def _is_rank(source: Source, pid: int) -> Fact[bool]:
    is_launched = read_variables(source, pid).map(lambda variables: any(name in variables for name in RANK_VARIABLES))
    if not is_launched.or_none() and is_launched.cause is not Cause.OVERWRITTEN:
        return is_launched
    # Older PyTorch wheels have NCCL linked into their own library.
    names = ("/libnccl.so", "/librccl.so", "/libtorch_")
    has_nccl = read_libraries(source, pid).map(lambda paths: any(name in path for path in paths for name in names))
    # sshd and many other daemons overwrite their variables. Without NCCL they are no ranks all the same.
    return is_launched if has_nccl.or_none() else has_nccl


def _read_ranks(source: Source, pids: list[int], has_amd_gpus: bool, asked: Asked) -> tuple[Rank, ...]:
    ranks = []
    environments: dict[object, NcclEnvironment] = {}
    for pid in pids:
        process, activity = read_process(source, pid), read_activity(source, pid)
        given = asked.variables if pid == asked.pid else {}
        settings = sorted(item for item in process.variables.assuming({}).items() if item[0].startswith(_SHAPING))
        places = [namespace(source, pid, kind) for kind in ("mnt", "net")]
        key = (pid == asked.pid, *places, *settings, *activity.libraries)
        if key not in environments:
            environments[key] = read_environment(source, process, activity.libraries, has_amd_gpus, given)
        ranks.append(Rank(pid, process, activity, environments[key]))
    return tuple(ranks)


_SHAPING = ("NCCL_", "RCCL_", "FI_", "HOME", "LD_")
