from collections.abc import Iterator, Sequence
from functools import partial

from hostcheck.collectors.fact import derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Named, Unchecked, unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.units import duration
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.progress.cpu_queues import CpuShares, shares_of, shares_since_start

_CONFINED_SHARE, _CROWDED_SHARE = 0.25, 0.5  # of the time, spent in the queue
_OVERLOAD = 1.25  # CPUs asked for, for each one that is allowed
_MOST_LINES = 4
_MORE_CPUS = {
    "slurm": "Give each task more CPUs. Put --cpus-per-task on the srun line itself, because some releases of Slurm "
    "do not pass it on from sbatch. A task that runs torchrun needs the CPUs of all its ranks.",
    "pod": "Raise the container's CPU request and limit.",
    "pid": "Start the job with more CPUs: look for taskset, numactl, mpirun's --bind-to or the container's cpuset.",
}
_FEWER_THREADS = (
    "Look for other work on these CPUs with `top`, and for a CPU limit on the job's cgroup. If there is neither, "
    "lower OMP_NUM_THREADS or the number of data loader workers."
)


@rule("job-cpu-starved", scope="job")
def queues_for_cpus(job: LocalJob, host: Host, views: Views) -> Iterator[Finding | Unchecked]:
    """A job's ranks spend much of their time waiting for a CPU.

    A waiting rank launches no kernels, so its GPU idles and the other ranks wait. The usual cause is Slurm's default of
    one CPU per task. The kernel's run-queue time is measured since the earlier reading, or since the rank started. The
    limit is a quarter of the time if the job needs more CPUs than it may use, and otherwise half. Pinning to few CPUs
    is not flagged by itself.
    """
    shares = {}
    for rank in job.ranks:
        if (fact := shares_of(rank, views)).known:
            shares[rank.pid] = fact.value
        else:
            yield unchecked(job, fact)
    starved, evidence, is_confined = [], [], False
    measured = [rank for rank in job.ranks if rank.pid in shares]
    for cpus, ranks in group_by(measured, lambda rank: rank.process.cpus.value).items():
        demand = sum(shares[rank.pid].ran + shares[rank.pid].queued for rank in ranks) + _helpers_demand(
            job, ranks, host
        )
        is_overloaded = demand > _OVERLOAD * len(cpus)
        least = _CONFINED_SHARE if is_overloaded else _CROWDED_SHARE
        if queuing := [rank for rank in ranks if shares[rank.pid].queued >= least]:
            starved += queuing
            is_confined |= is_overloaded
            evidence.append(_describe(queuing[0], shares[queuing[0].pid], demand))
    if starved:
        worst = min(1.0, max(shares[rank.pid].queued for rank in starved))
        total = sum(len(node.cpus.assuming(())) for node in host.numa.assuming({}).values())
        yield warning(
            Named(str(job), job.ids_of(starved)),
            f"{len(starved)} of its {len(job.ranks)} ranks here queue for a CPU, up to {worst:.0%} of the time",
            evidence=evidence[:_MOST_LINES] + ([f"the host has {total} CPUs"] if total else []),
            fix=_MORE_CPUS[job.id.partition(":")[0]] if is_confined else _FEWER_THREADS,
            peak=worst,
        )._replace(confirm_after=0)


def _helpers_demand(job: LocalJob, ranks: Sequence[RankProcess], host: Host) -> float:
    """Return how many CPUs the ranks' children, such as data loaders, have asked for. They inherit the ranks' CPUs."""
    parents, demand = {rank.pid for rank in ranks}, 0.0
    for pid, activity in job.members.items():
        if activity.parent in parents:
            shares = derive("", partial(shares_since_start, host, pid, activity.started)).or_none()
            demand += shares.ran + shares.queued if shares else 0
    return demand


def _describe(rank: RankProcess, shares: CpuShares, demand: float) -> str:
    cpus = rank.process.cpus.value
    allowed = f"CPU {cpus[0]} alone" if len(cpus) == 1 else f"{len(cpus)} CPUs ({write_ranges(cpus)})"
    return (
        f"pid {rank.pid} queued for {min(1.0, shares.queued):.0%} of the last {duration(shares.seconds)}. "
        f"It may use {allowed}, where the job's processes ask for {demand:.1f}"
    )
