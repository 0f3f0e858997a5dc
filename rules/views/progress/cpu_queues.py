"""How long a job's ranks have queued for a CPU, and how many CPUs their processes ask for."""

from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unseen, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.baseline import QUEUED, RAN
from hostcheck.rules.views.progress.local import ProgressInterval

_LEAST_AGE = 60  # seconds. Over less, the burst of work at a job's start would decide


class CpuShares(NamedTuple):
    """The shares of some seconds that a main thread spent on a CPU, and in the queue for one."""

    ran: float
    queued: float
    seconds: float


def shares_since_start(host: Host, pid: int, started: float) -> CpuShares:
    """Return a process's shares over its whole life. Raises Unseen if they are not known."""
    if pid not in host.work:
        raise Unseen(f"pid {pid}", "its scheduling was not read")
    scheduled, age = host.work[pid].scheduled.value, max(1.0, host.clock.uptime.value - started)
    return CpuShares(scheduled.ran / 1e9 / age, scheduled.queued / 1e9 / age, age)


def shares_of(rank: RankProcess, views: Views) -> Fact[CpuShares]:
    """Return a rank's shares since the earlier reading, or else since it started."""

    def recent() -> CpuShares:
        since = views[ProgressInterval]
        ran, queued = (since.growth(rank, counter) / 1e9 / since.seconds for counter in (RAN, QUEUED))
        return CpuShares(ran, queued, since.seconds)

    def lifelong() -> CpuShares:
        shares = shares_since_start(views[Host], rank.pid, rank.activity.started)
        if shares.seconds < _LEAST_AGE:
            raise Unseen(f"pid {rank.pid}", "the job may still be starting")
        return shares

    origin = f"/proc/{rank.pid}/schedstat"
    shares = derive(origin, recent)
    return shares if shares.known else derive(origin, lifelong)
