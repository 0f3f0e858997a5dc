"""Whether a job's ranks on this host have moved any bytes since the earlier reading, and what their GPUs do."""

from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.libraries import LIBRARIES
from hostcheck.rules.history import History, Sample
from hostcheck.rules.inputs import Views, view
from hostcheck.rules.views.fabric.baseline import TCP_BYTES, WRITTEN_BYTES, owner_of, rank_counts
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.topology.devices import Gpu
from hostcheck.rules.views.topology.gpu_health import health_of
from hostcheck.rules.views.traffic.routes import WAYS, JobTraffic, Traffic, grown_bytes

STOPPED_STATES = ("T", "t")  # by a signal, and by a debugger
IDLE_BYTES_PER_SECOND = 10_000  # An idle rail still carries the fabric's management packets.
_STILL_SINCE = "still_since"
_BUSY_PERCENT = 95
_WAITING_POWER_SHARE = 0.35  # of the power limit. A kernel that only polls draws little more than an idle GPU


class GpuLoad(NamedTuple):
    """What a rank's GPU was doing."""

    gpu: str
    busy_percent: int
    watts: float
    limit: float

    @property
    def spins(self) -> bool:
        """True if a kernel runs and does no work, as NCCL's kernel does while it waits for a peer."""
        return self.busy_percent >= _BUSY_PERCENT and self.watts < _WAITING_POWER_SHARE * self.limit

    @property
    def is_idle(self) -> bool:
        return self.busy_percent == 0

    def __str__(self) -> str:
        return f"{self.gpu} is {self.busy_percent}% busy and draws {self.watts:.0f} of {self.limit:.0f} W"


def load_of(gpu: Gpu | None, host: Host) -> Fact[GpuLoad]:
    """Return a GPU's load. It is unknown if the vendor's tool does not give it."""
    if gpu is None or gpu.is_amd:
        return Unknown("the GPUs' load", "it is not known for this rank's GPU")
    return health_of(gpu, host).map(
        lambda each: GpuLoad(
            str(gpu), each.load.busy_percent.value, each.load.watts.value, each.clocks.power_limit.value
        )
    )


class ProgressInterval:
    """How far the ranks' counters have risen since the earlier reading. Raises Unseen if there is none."""

    def __init__(self, host: Host, history: History) -> None:
        baseline = history.baseline
        if not baseline:
            raise Unseen("counters", history.why_no_baseline)
        self.seconds = host.clock.uptime.value - baseline.uptime
        if baseline.boot_id != host.clock.boot_id.value or self.seconds <= 0:
            raise Unseen("counters", "the host has rebooted since the earlier reading")
        self._host, self.baseline = host, baseline

    def growth(self, rank: RankProcess, counter: str) -> int:
        before = self.baseline.counts.get(owner_of(rank), {}).get(counter)
        now = rank_counts(self._host, rank).get(counter)
        if before is None or now is None or now < before:
            raise Unseen(f"pid {rank.pid}", "its counters are not in both readings")
        return now - before


@view
def interval(host: Host, history: History) -> ProgressInterval:
    return ProgressInterval(host, history)


def uses_gpu_collectives(job: LocalJob) -> bool:
    """True if the job may run its collectives on the GPUs, and not only on the CPU as Gloo does."""
    paths = [path for rank in job.ranks for path in rank.activity.libraries]
    has_gpu_build = any("/libtorch_cuda" in path or "/libtorch_hip" in path for path in paths)
    return has_gpu_build or any(library.is_among(paths) for library in LIBRARIES)


def network_rate(job: LocalJob, views: Views) -> float:
    """Return the bytes per second that a job's GPU collectives moved to and from other hosts, or raise Unseen."""
    if job.spans_hosts is False or not job.has_connected.value:
        raise Unseen(str(job), "its progress cannot be seen, because its collectives do not cross the network")
    since, traffic = views[ProgressInterval], JobTraffic(job, views)
    connected = [rank for rank in job.ranks if rank.has_connected.assuming(True)]
    rails = traffic.rails.value
    on_tcp = derive(str(job), lambda: sum(since.growth(rank, TCP_BYTES) for rank in connected))
    if not rails and not job.connections.value:
        raise Unseen(str(job), "its progress cannot be seen, because it uses no rail and has no connection to a peer")
    own, shared = float(on_tcp.assuming(0) if rails else on_tcp.value), 0.0
    for rail in rails:
        grown = sum(grown_bytes(views[CounterGrowth], rail, way).value for way in WAYS)
        if views[Traffic].is_shared(rail) or traffic.shares_with_a_stranger(rail):
            shared += grown
        else:
            own += grown
    if own < IDLE_BYTES_PER_SECOND * since.seconds <= shared:
        raise Unseen(str(job), "its progress cannot be seen, because the bytes on its rails may be another program's")
    return own / since.seconds


class JobProgress(NamedTuple):
    """What one job has done since the earlier reading."""

    is_still: Fact[bool]  # it has moved no bytes
    stopped: tuple[RankProcess, ...]  # empty if all are stopped, as when the scheduler has suspended the job
    still_since: float | None  # the uptime since which every reading has found it still, or a rank stopped


class Progresses(NamedTuple):
    by_id: Mapping[str, JobProgress]


@view
def progresses(jobs: Jobs, host: Host, views: Views) -> Progresses:
    return Progresses({job.id: _progress(job, host, views) for job in jobs.all})


def _progress(job: LocalJob, host: Host, views: Views) -> JobProgress:
    works = [(rank, host.work.get(rank.pid)) for rank in job.ranks]
    stopped = tuple(rank for rank, work in works if work and work.state.or_none() in STOPPED_STATES)
    is_still = derive(str(job), lambda: _is_still(job, views))
    if len(stopped) == len(job.ranks):
        return JobProgress(Unknown(str(job), "it is suspended"), (), None)
    if quiet := _quiet_seconds_on_tcp(job, views):
        return JobProgress(Known(True, str(job)), stopped, host.clock.uptime.assuming(quiet) - quiet)
    if not is_still.assuming(bool(stopped)):
        return JobProgress(is_still, stopped, None)
    since = host.clock.uptime.or_none()
    if baseline := derive("", lambda: views[ProgressInterval].baseline).or_none():
        if is_still.known:
            since = baseline.uptime
        since = baseline.counts.get(owner_of(job.ranks[0]), {}).get(_STILL_SINCE, since)
    return JobProgress(is_still, stopped, since)


def _quiet_seconds_on_tcp(job: LocalJob, views: Views) -> int:
    """The kernel knows when a connection last moved a byte, so a job on TCP needs no earlier reading."""
    minutes = min((each.quiet_minutes for each in job.connections.assuming(())), default=0)
    route = views[Traffic].by_id[job.id].route.or_none() if minutes else None
    return 60 * minutes if route and route.transport == "socket" else 0


def _is_still(job: LocalJob, views: Views) -> bool:
    if uses_gpu_collectives(job):
        return network_rate(job, views) < IDLE_BYTES_PER_SECOND
    # Gloo's writes to its sockets count as written bytes. A rank that waits writes nothing, while a late one may log.
    silent = [rank for rank in job.ranks if not views[ProgressInterval].growth(rank, WRITTEN_BYTES)]
    return 2 * len(silent) >= len(job.ranks)


def with_still_jobs(sample: Sample, views: Views) -> Sample:
    """Add to a reading since when each job has stood still, so that short intervals add up."""
    counts = dict(sample.counts)
    found = views.attempt("the jobs' progress", lambda: views[Progresses].by_id)
    for job in views[Jobs].all if found else ():
        if found and (since := found[job.id].still_since) is not None:
            owner = owner_of(job.ranks[0])
            counts[owner] = {**counts.get(owner, {}), _STILL_SINCE: int(since)}
    return sample._replace(counts=counts)
