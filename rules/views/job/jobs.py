"""Groups the ranks that run on this host into jobs and launches."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Fact, any_holds, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.activity import Activity
from hostcheck.collectors.job.launch import SIZES, first_number, outgrows_host
from hostcheck.collectors.job.process import JOB_VARIABLES, RANK_VARIABLES
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.job.sockets import Connection
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job import model
from hostcheck.rules.views.job.families import Family, families
from hostcheck.rules.views.job.rank_gpus import gpus_of, opened_gpus
from hostcheck.rules.views.topology.devices import Devices, Gpu

BULK_BYTES = 1 << 30  # NCCL's bootstrap and RAS carry kilobytes
_MAX_JOBS = 256  # of one user. Each costs every rule some time, and Prometheus some series
_OWN_ADDRESSES = ("localhost", "127.", "::1", "0.0.0.0")
_NODE_COUNTS = ("SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")


class LocalJob(NamedTuple):
    """The ranks of one job that run on this host."""

    id: str  # slurm:4711, pod:NAMESPACE/NAME or pid:4242
    ranks: tuple[RankProcess, ...]
    members: Mapping[int, Activity]  # by pid, its ranks and what they have started
    gpu_by_pid: Mapping[int, Gpu]  # of the ranks for which that is known
    gpus: tuple[Gpu, ...]  # those that it is known to use
    connections: Fact[tuple[Connection, ...]]  # by TCP to other hosts, of the kind that NCCL makes
    spans_hosts: bool | None
    launches: tuple["LocalJob", ...] = ()  # empty unless one Slurm job or pod holds several

    @property
    def has_connected(self) -> Fact[bool]:
        return any_holds((rank.has_connected for rank in self.ranks), str(self))

    def ids_of(self, ranks: Sequence[RankProcess]) -> tuple[str, ...]:
        """Return the subjects of a finding about some of the job's ranks."""
        name = () if self.id.startswith("pid:") else (self.id,)
        return (*name, *(f"pid:{rank.pid}" for rank in ranks))

    @property
    def ids(self) -> tuple[str, ...]:
        return self.ids_of(self.ranks)

    @property
    def slurm_id(self) -> int | None:
        """The job's number by its own variables, which any process can set."""
        return first_number(self.ranks[0].variables, ["SLURM_JOB_ID"])

    def as_job(self, host_name: str | None) -> model.Job:
        """Return the records that reports, logs and other hosts give of a job too."""
        launches = tuple(launch._as_launch(host_name) for launch in self.launches or (self,))
        key = self.id if self.id.startswith("slurm:") else launches[0].key
        return model.Job(self.id, key, launches)

    def _as_launch(self, host_name: str | None) -> model.Launch:
        numbers, size = _numbering(self.ranks)
        ranks = []
        for rank, number in zip(self.ranks, numbers, strict=True):
            gpu = self.gpu_by_pid.get(rank.pid)
            ranks.append(model.Rank(number, host_name, rank.pid, gpu.number if gpu else None))
        return model.Launch(_launch_key(self.id, self.ranks[0].variables), size, tuple(ranks))

    def __str__(self) -> str:
        return model.job_title(self.id)


class Jobs(NamedTuple):
    """The jobs that run here, by id."""

    all: tuple[LocalJob, ...]
    are_too_many: bool = False  # so some are left out


@view
def jobs(host: Host, devices: Devices, viewpoint: Viewpoint) -> Jobs:
    grouped: dict[object, list[Family]] = {}
    for family in families(host.processes):
        grouped.setdefault(_job_key(family.rank), []).append(family)
    found: dict[str, LocalJob] = {}
    by_owner: Counter[str] = Counter()
    # Anyone can set SLURM_JOB_ID, so a name goes first to the job whose cgroup has it.
    for group in sorted(map(_without_drivers, grouped.values()), key=lambda group: not group[0].rank.job_id):
        by_owner[owner := group[0].rank.owner] += 1
        if by_owner[owner] > _MAX_JOBS and not viewpoint.is_job:
            continue
        name = _name(group[0].rank)
        if not name or name in found:
            name = f"pid:{group[0].rank.pid}"
        launches = tuple(_job(name, launch, host, devices.gpus) for launch in _launches(group))
        found[name] = _job(name, group, host, devices.gpus)._replace(launches=launches)
    in_view = [job for _, job in sorted(found.items()) if not viewpoint.is_job or viewpoint.pid in job.members]
    return Jobs(tuple(in_view), by_owner.total() > len(found))


def _name(rank: RankProcess) -> str | None:
    number = first_number(rank.variables, ["SLURM_JOB_ID"])
    return rank.job_id or (None if number is None else f"slurm:{number}")


def _job_key(rank: RankProcess) -> object:
    if name := _name(rank):
        return rank.owner, name
    is_launched = not rank.variables.keys().isdisjoint((*RANK_VARIABLES, *JOB_VARIABLES))
    return rank.owner, *map(rank.variables.get, JOB_VARIABLES), None if is_launched else rank.activity.parent


def _launches(group: list[Family]) -> list[list[Family]]:
    launches: dict[object, list[Family]] = {}
    for family in group:
        launches.setdefault(tuple(map(family.rank.variables.get, JOB_VARIABLES)), []).append(family)
    return list(launches.values()) if len(launches) > 1 else []


def _without_drivers(group: list[Family]) -> list[Family]:
    """Drop the processes that only drive the ranks: they have not connected, and have no local rank."""
    if not any(family.rank.has_connected.or_none() for family in group):
        return group
    return [each for each in group if each.rank.has_connected.assuming(True) or "LOCAL_RANK" in each.rank.variables]


def _job(name: str, group: list[Family], host: Host, gpus: Sequence[Gpu]) -> LocalJob:
    ranks = tuple(family.rank for family in group)
    by_pid = gpus_of(ranks, gpus)
    opened = {gpu.number: gpu for rank in ranks for gpu in opened_gpus(rank, gpus)}
    used = opened if len(by_pid) < len(ranks) == len(opened) else {gpu.number: gpu for gpu in by_pid.values()}
    members = {pid: activity for family in group for pid, activity in family.members.items()}
    connections = _connections(ranks, host)
    spans_hosts = _spans_hosts(ranks, connections.assuming(()), len(gpus))
    if not spans_hosts:
        connections = connections.map(_to_other_hosts)
    return LocalJob(
        name, ranks, members, by_pid, tuple(used[number] for number in sorted(used)), connections, spans_hosts
    )


def _connections(ranks: Sequence[RankProcess], host: Host) -> Fact[tuple[Connection, ...]]:
    facts = [host.sockets.connections.get(rank.pid, NOT_NEEDED) for rank in ranks if rank.has_connected.assuming(True)]
    return derive(facts[0].origin if facts else "", lambda: tuple(each for fact in facts for each in fact.value))


def _to_other_hosts(connections: Sequence[Connection]) -> tuple[Connection, ...]:
    ends = {(each.here, each.port) for each in connections}
    return tuple(each for each in connections if (each.there, each.far_port) not in ends)


def _spans_hosts(ranks: Sequence[RankProcess], connections: Sequence[Connection], gpus: int) -> bool | None:
    variables, remote = ranks[0].variables, _to_other_hosts(connections)
    nodes, world = first_number(variables, _NODE_COUNTS), first_number(variables, ["WORLD_SIZE"]) or 0
    stated = {outgrows_host(rank.variables, len(ranks)) for rank in ranks if rank.process.variables.known}
    fits_here = stated == {False}
    by_size = True if True in stated else None
    # Kubeflow's WORLD_SIZE counts pods, and the ranks that a pod spawns inherit it.
    if fits_here and not 0 < world < len(ranks):
        by_size = False
    sent, received = sum(each.sent for each in remote), sum(each.received for each in remote)
    # Ray is started by one step on each node. Where a job seems to be local, one-way bytes are only a download.
    moved = min(sent, received) if fits_here or nodes == 1 else sent + received
    if fits_here or nodes is not None:
        by_allocation: bool | None = not fits_here and (nodes or 0) > 1
    else:
        by_allocation = True if world > gpus > 0 or outgrows_host(variables, len(ranks)) else None
    return model.spans_hosts(by_size=by_size, has_traffic=moved >= BULK_BYTES, by_allocation=by_allocation)


def _numbering(ranks: Sequence[RankProcess]) -> tuple[list[int | None], int | None]:
    """Return each rank's global number, and the size of their launch."""
    numbers = [first_number(rank.process.variables.assuming({}), RANK_VARIABLES) for rank in ranks]
    # Ranks that one task has spawned all inherit that task's number, and its size counts tasks.
    if len(set(numbers)) < len(numbers):
        return [None] * len(ranks), None
    return numbers, first_number(ranks[0].variables, [world for world, _ in SIZES])


def _launch_key(job_id: str, variables: Mapping[str, str]) -> str | None:
    """Return a digest of where the ranks meet, which keeps addresses out of reports, or else their Slurm step."""
    import zlib

    address = variables.get("MASTER_ADDR", "")
    if address and not address.startswith(_OWN_ADDRESSES):
        place = f"{address}:{variables.get('MASTER_PORT', '')}"
    elif not (place := variables.get("PMIX_NAMESPACE", "")):
        step = first_number(variables, ["SLURM_STEP_ID"])
        return f"step:{step}" if step is not None and job_id.startswith("slurm:") else None
    namespace = job_id.partition("/")[0] if job_id.startswith("pod:") else ""
    return f"meeting:{zlib.crc32(f'{namespace} {place}'.encode(errors='replace')):08x}"


@subjects
def each_job(host: Host, devices: Devices, jobs: Jobs, viewpoint: Viewpoint) -> Iterator[LocalJob | Unchecked]:
    if (missed := host.processes.missed) is not None and devices.gpus and not viewpoint.is_job:
        yield Unchecked((), missed.origin, missed.why)
    if jobs.are_too_many:
        yield Unchecked((), "other processes", f"one user has more than {_MAX_JOBS} jobs")
    yield from jobs.all
