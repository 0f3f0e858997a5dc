"""The processes that may wait to meet the rest of their job, and their connections to the job's store.

PyTorch's launchers and ranks meet at a store, which is a TCP server in one of them.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, derive
from hostcheck.collectors.job.activity import read_birth, read_opened
from hostcheck.collectors.job.census import ReadTask, run_fairly
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup, read_job_id
from hostcheck.collectors.job.launch import first_number
from hostcheck.collectors.job.process import read_variables
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.job.torchrun import OPTIONS, VARIABLES, read_options
from hostcheck.collectors.sources.base import Budget, Source

_BUDGET = Budget("rendezvous", 0.05)
_ESTABLISHED, _LISTENING = "01", "0A"
_MAX_SOCKETS = 1 << 16
# A snapshot has numbers in place of addresses. This one stands for the host itself.
_HERE = "1"


class Socket(NamedTuple):
    """A TCP socket that listens or is connected."""

    is_listening: bool
    port: int
    peer: str  # tells peers apart, and is not their address
    far_port: int

    @property
    def is_local(self) -> bool:
        return self.peer == _HERE


class Waiter(NamedTuple):
    """A launcher that has started no rank yet, or a rank that could be serving the store."""

    pid: int
    started: float  # seconds after boot
    job_id: str | None  # by its cgroup
    variables: Mapping[str, str]
    options: Mapping[str, str] | None  # torchrun's, with its PET_* variables. It is None for a rank
    sockets: tuple[Socket, ...]


def read_waiters(source: Source, processes: Processes) -> Mapping[int, Fact[Waiter]]:
    """Return the waiters by pid. One that has ended in the meantime is left out."""
    found: dict[int, Fact[Waiter]] = {}

    def read(pid: int, budgeted: Source) -> None:
        waiter = derive(f"/proc/{pid}", lambda: _read_waiter(budgeted, pid, pid in processes.idle_launchers))
        if waiter.known or not read_birth(budgeted, pid).absent:
            found[pid] = waiter

    owners = dict(processes.idle_launchers)
    parents = {rank.activity.parent for rank in processes.ranks}
    owners |= {rank.pid: rank.owner for rank in processes.ranks if _may_serve_store(rank) and rank.pid not in parents}
    tasks: dict[str, list[ReadTask]] = {}
    for pid, owner in owners.items():
        tasks.setdefault(owner, []).append(partial(read, pid))
    run_fairly(source, _BUDGET, {owner: iter(each) for owner, each in tasks.items()})
    return found


def _may_serve_store(rank: RankProcess) -> bool:
    is_first = first_number(rank.variables, ["RANK", "SLURM_PROCID"]) == 0
    has_pytorch = any("/libtorch" in path for path in rank.activity.libraries)
    return is_first and has_pytorch and not rank.has_connected.assuming(False)


def _read_waiter(source: Source, pid: int, is_launcher: bool) -> Waiter:
    variables, options = read_variables(source, pid).value, None
    if is_launcher:
        options = {name: variables[key] for name, key in zip(OPTIONS, VARIABLES, strict=True) if key in variables}
        options |= read_options(source, pid).value or {}
    job_id = read_job_id(source, read_cgroup(source, pid).assuming(Cgroup()))
    sockets = read_tcp_sockets(source, pid, read_opened(source, pid).value.sockets)
    return Waiter(pid, read_birth(source, pid).value[1], job_id, variables, options, sockets)


def read_tcp_sockets(source: Source, pid: int, inodes: Collection[int]) -> tuple[Socket, ...]:
    """Return a process's TCP sockets, from its network namespace's tables. Raises Unseen if they cannot be read."""
    keep = partial(_keep, set(map(str, inodes)))
    ipv4, ipv6 = (source.text(f"/proc/{pid}/net/{name}", keep) for name in ("tcp", "tcp6"))
    sockets = ipv4.map(lambda table: tuple(map(_parse_row, (table + ipv6.if_absent("").value).splitlines())))
    return sockets.value


def _keep(inodes: Collection[str], table: str) -> str:
    lines = []
    peers: dict[str, int] = {}
    for row in map(str.split, table.splitlines()):
        if len(row) > 9 and row[9] in inodes and row[3] in (_ESTABLISHED, _LISTENING):
            (here, port), (there, far_port) = row[1].split(":"), row[2].split(":")
            # The kernel writes IPv4 addresses backwards, so those of 127.0.0.0/8 end in 7F.
            is_local = here == there or (there.endswith("7F") and there[-16:-8] in ("", "FFFF0000"))
            peer = _HERE if is_local else peers.setdefault(there, len(peers) + 2)
            lines.append(f"0: {_HERE}:{port} {peer}:{far_port} {row[3]} 0 0 0 0 0 {row[9]}\n")
    return "".join(lines[:_MAX_SOCKETS])


def _parse_row(line: str) -> Socket:
    _, local, remote, state, *_ = line.split()
    peer, far_port = remote.split(":")
    return Socket(state == _LISTENING, int(local.split(":")[1], 16), peer, int(far_port, 16))
