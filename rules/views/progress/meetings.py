"""The launchers and ranks on this host that wait to meet the rest of their job."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.launch import first_number
from hostcheck.collectors.job.rendezvous import Waiter
from hostcheck.rules.finding import Named, Unchecked, unchecked
from hostcheck.rules.inputs import subjects
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.job.model import job_title
from hostcheck.rules.views.progress.local import load_of

GRACE_SECONDS = 300  # half of the ten minutes after which PyTorch gives up
_STATIC_PORT, _ELASTIC_PORT = 29500, 29400  # torchrun's defaults


class Meeting(NamedTuple):
    """One process's side of a rendezvous that is not complete, or may not be."""

    job: str  # its id on this host
    slurm_id: int | None  # by its variables
    pid: int
    age: float  # of the process, in seconds
    role: str  # "launcher", "rank", or "script" for a rank in a batch script that srun did not start
    address: str
    port: int
    expected: int  # launchers, or else ranks
    arrived: int  # of those, how many are connected to its store
    node_rank: int | None  # None unless the launcher was given its place
    serves: bool
    is_connected: bool  # to a store on that port
    reaches_another_host: bool
    is_own_address: bool

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.job, f"pid:{self.pid}")))

    @property
    def endpoint(self) -> str:
        return f"{self.address}:{self.port}" if self.address else f"port {self.port}"

    @property
    def subject(self) -> Named:
        return Named(str(self), self.ids)

    def __str__(self) -> str:
        return job_title(self.job)


@subjects
def each_meeting(host: Host, jobs: Jobs) -> Iterator[Meeting | Unchecked]:
    job_of = {rank.pid: job for job in jobs.all for rank in job.ranks}
    for pid, fact in host.waiters.items():
        try:
            waiter, uptime = fact.value, host.clock.uptime.value
        except Unseen as unseen:
            yield unchecked(Named("", (f"pid:{pid}",)), unseen)
            continue
        slurm_id = first_number(waiter.variables, ["SLURM_JOB_ID"])
        name = waiter.job_id or (f"pid:{pid}" if slurm_id is None else f"slurm:{slurm_id}")
        if waiter.options is not None:
            place = _launchers_place(waiter.options)
        else:
            place = _ranks_place(waiter, len(job_of[pid].ranks)) if pid in job_of else None
        if place:
            if pid in job_of:
                name = job_of[pid].id
            meeting = _meeting(waiter, place, name, slurm_id, uptime - waiter.started, host)
            is_short = meeting.serves and meeting.arrived < meeting.expected
            if place.role == "launcher" or (is_short and not _is_at_work(pid, job_of[pid], host)):
                yield meeting


def _is_at_work(pid: int, job: LocalJob, host: Host) -> bool:
    """A program may open a store for itself alone, whatever size its variables state."""
    load, work = load_of(job.gpu_by_pid.get(pid), host).or_none(), host.work.get(pid)
    return (load is not None and not load.is_idle) or (work is not None and work.state.or_none() == "R")


class _Place(NamedTuple):
    role: str
    address: str
    port: int
    expected: int
    node_rank: int | None = None


def _launchers_place(options: Mapping[str, str]) -> _Place | None:
    nodes = _number(options.get("nnodes", "1").partition(":")[0], 1)
    if "standalone" in options:
        return None
    is_static = options.get("rdzv_backend", "static") == "static"
    address, port = options.get("master_addr", "127.0.0.1"), _number(options.get("master_port", ""), _STATIC_PORT)
    if endpoint := options.get("rdzv_endpoint"):
        address, _, digits = endpoint.rpartition(":") if ":" in endpoint.rpartition("]")[2] else (endpoint, "", "")
        port = _number(digits, _ELASTIC_PORT)
    elif not is_static:
        address, port = "localhost", _ELASTIC_PORT
    if not port or options.get("rdzv_backend", "static") not in ("static", "c10d"):
        return None
    return _Place("launcher", address, port, nodes, _number(options.get("node_rank", ""), 0) if is_static else None)


def _ranks_place(waiter: Waiter, ranks_here: int) -> _Place | None:
    # Once ranks have met, their library listens on ports of its own.
    ports = {socket.port for socket in waiter.sockets if socket.is_listening}
    if len(ports) != 1:
        return None
    variables, port = waiter.variables, ports.pop()
    is_in_script = "SLURM_JOB_ID" in variables and "SLURM_STEP_ID" not in variables and "RANK" not in variables
    is_own_client = any(socket.is_local and socket.far_port == port for socket in waiter.sockets)
    size = first_number(variables, ["WORLD_SIZE", "SLURM_NTASKS"])
    if not size or not is_own_client or (is_in_script and ranks_here > 1):
        return None
    return _Place("script" if is_in_script else "rank", variables.get("MASTER_ADDR", ""), port, size)


def _meeting(waiter: Waiter, place: _Place, job: str, slurm_id: int | None, age: float, host: Host) -> Meeting:
    connected = [socket for socket in waiter.sockets if not socket.is_listening]
    clients = [socket.peer for socket in connected if socket.port == place.port]
    to_store = [socket for socket in connected if socket.far_port == place.port]
    own = {address.partition("/")[0] for each in host.nccl.interfaces.assuming(()) for address in each.addresses}
    return Meeting(
        job=job,
        slurm_id=slurm_id,
        pid=waiter.pid,
        age=age,
        role=place.role,
        address=place.address,
        port=place.port,
        expected=place.expected,
        # A launcher may connect more than once, while one host has many ranks.
        arrived=max(1, len(set(clients)) if place.role == "launcher" else len(clients)),
        node_rank=place.node_rank,
        serves=any(socket.is_listening and socket.port == place.port for socket in waiter.sockets),
        is_connected=bool(to_store),
        reaches_another_host=any(not socket.is_local for socket in to_store),
        is_own_address=place.address.strip("[]") in own | {"localhost", host.system.hostname.or_none()},
    )


def _number(text: str, default: int) -> int:
    return int(text) if text.isdecimal() and len(text) < 9 else default
