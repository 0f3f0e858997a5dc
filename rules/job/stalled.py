from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, shell, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.units import duration, ranks_in_words
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.progress.local import Progresses, load_of, uses_gpu_collectives

_UNATTENDED_SECONDS = 600


@rule("job-stalled", scope="job")
def stands_still(job: LocalJob, host: Host, progresses: Progresses) -> Iterator[Finding | Unchecked]:
    """A job makes no progress, while some ranks wait for the others.

    It holds its GPUs until a timeout, or forever. `hostcheck job` reads traffic, NCCL's RAS and stacks, and names the
    rank that is elsewhere, stopped or gone. It warns at once, even if that rank only saves a checkpoint.

    `run`, the timer and `serve` read no stacks or RAS. They warn after ten minutes if a rank is stopped. They also warn
    after ten minutes without traffic, if the GPUs are busy at idle power or the collectives run on the CPU. An idle
    server is not flagged. Progress over NVLink cannot be seen, and is not checked.
    """
    ranks = job.as_job(None).ranks
    if len(ranks) == 1 and not job.spans_hosts:
        raise NotApplicable
    progress = progresses.by_id[job.id]
    seconds = 0 if progress.still_since is None else host.clock.uptime.value - progress.still_since
    if seconds < _UNATTENDED_SECONDS:
        require(progress.is_still)
        return
    suspects = {rank.pid for rank in progress.stopped}
    evidence = [f"/proc/{pid}/stat: the process is stopped" for pid in sorted(suspects)]
    if not suspects and uses_gpu_collectives(job):
        loads = {rank.pid: load_of(job.gpu_by_pid.get(rank.pid), host).value for rank in job.ranks}
        spinning = [load for load in loads.values() if load.spins]
        if 2 * len(spinning) < len(loads):
            return
        suspects = {pid for pid, load in loads.items() if load.is_idle}
        evidence += [f"{spinning[0]}, as when it waits in a collective. {len(spinning)} of {len(loads)} GPUs do so"]
        evidence += [f"pid {pid}: {loads[pid]}, so the others probably wait for it" for pid in sorted(suspects)]
    if progress.is_still.known:
        evidence.append(f"its {len(ranks)} ranks on this host have sent nothing for {duration(seconds)}")
    numbers = [rank.number for rank in ranks if rank.pid in suspects and rank.number is not None]
    pids = [rank for rank in job.ranks if rank.pid in suspects or not suspects]
    yield warning(
        Named(str(job), (*job.ids_of(pids), *(f"rank:{number}" for number in numbers))),
        f"it has made no progress for {duration(seconds)}"
        + (f", and waits for {ranks_in_words(numbers)}" if numbers else ""),
        evidence=evidence,
        fix="Run this to find the rank that the others wait for, across all the job's hosts:",
        commands=[shell("hostcheck", "job", job.id)],
        peak=seconds,
    )


@stands_still.also("job")
def stalled_in_samples(views: Views) -> Iterator[Finding | Unchecked]:
    from hostcheck.rules.views.sampled import stall  # Only `hostcheck job` needs it.

    yield from stall.judge(views)
