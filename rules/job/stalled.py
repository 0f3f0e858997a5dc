from collections.abc import Iterator, Sequence
from statistics import median_low

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, critical, shell, warning
from hostcheck.rules.views.dumps.diagnosis import in_words
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.progress.local import Progresses, load_of, uses_gpu_collectives
from hostcheck.rules.views.sampled.condition import Condition, Conditions
from hostcheck.rules.views.sampled.job import SampledLaunch, SeenRank, names_of
from hostcheck.rules.views.sampled.wording import (
    common_place,
    details,
    duration,
    own_place,
    the_others,
    where_they_are,
)

_UNATTENDED_SECONDS = 600
_MOST_SUSPECTS_SHOWN = 3
_ADVICE = {
    "gone": "Read the end of that rank's output, and look for the OOM killer in its host's `dmesg`. "
    "The other ranks cannot go on without it, so restart the job.",
    "stopped": "Find out who stopped the process: a debugger, a profiler or a signal. `kill -CONT PID` on its host "
    "lets it go on.",
    "suspended": "Find out who suspended the job. Under Slurm, `scontrol resume` lets it go on.",
    "elsewhere": "Find out what that code waits for, such as a file server or a lock. If it only saves a checkpoint or "
    "evaluates, the job will go on by itself.",
    "other-call": "Make every rank call the same collectives in the same order. Look for a branch that only some "
    "ranks take.",
    "alike": "No rank's code holds the others up, so suspect a GPU or the network. Mend any fault that is listed for "
    "the job's hosts. If there is none, stop the job and test the paths between them with `hostcheck probe --hosts`.",
}
_SEE_THE_REST = "The cause is probably a rank that was not seen. Sample all the job's hosts, and check any silent one."


@rule("job-stalled", scope="job")
def stands_still(job: LocalJob, host: Host, progresses: Progresses) -> Iterator[Finding | Unchecked]:
    """A job makes no progress, while some of its ranks wait for the others.

    Such a job holds its GPUs until a timeout ends it, or for ever. `hostcheck job` takes progress from the bytes
    between ranks, NCCL's RAS and the ranks' stacks. It names the rank that is elsewhere, stopped or gone. It warns
    at once, so a rank that saves a checkpoint alone is named too.

    `run`, the timer and `serve` read no stacks and ask no RAS. They warn after ten minutes without traffic if the GPUs
    run a kernel at idle power, or if the job's collectives run on the CPU. They also warn of a rank that has been
    stopped for that long. An idle server is not flagged. Progress over NVLink cannot be seen, and is unchecked.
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
        f"has made no progress for {duration(seconds)}" + (f", and waits for {in_words(numbers)}" if numbers else ""),
        evidence=evidence,
        fix="Find the rank that holds the job up, on all of its hosts:",
        commands=[shell("hostcheck", "job", job.id)],
        peak=seconds,
    )


@stands_still.also("job")
def waits_for_a_rank(conditions: Conditions) -> Iterator[Finding | Unchecked]:
    if not conditions.all:
        raise NotApplicable
    for launch, condition in conditions.all:
        if condition.state == "stalled":
            yield _finding(launch, condition)
        elif condition.state != "running":
            yield Unchecked(launch.ids, str(launch), condition.why or "the job is still starting")


def _finding(launch: SampledLaunch, condition: Condition) -> Finding:
    suspects, reason = condition.suspects, condition.reason
    seconds = _quiet_seconds(launch, condition.waiting)
    evidence = [f"the job has made no progress for {'at least ' * (seconds == launch.seconds)}{duration(seconds)}"]
    for rank in suspects[:_MOST_SUSPECTS_SHOWN]:
        evidence += details(rank)
    evidence += [*where_they_are(launch.ranks), *launch.describe_unseen()]
    advice = _ADVICE.get(reason, "")
    if reason == "ras" and launch.ras:
        evidence += launch.ras.evidence
        advice = launch.ras.fix
    if reason == "alike":
        evidence += _gpus_and_rails(launch)
        advice = _SEE_THE_REST if launch.unseen else advice
    make = critical if reason == "gone" else warning
    subject = launch.job.subject(suspects)
    return make(subject, _what(launch, condition), evidence=evidence, fix=advice, kind=reason, peak=seconds)


def _what(launch: SampledLaunch, condition: Condition) -> str:
    suspects, waiting, reason = condition.suspects, condition.waiting, condition.reason
    if reason == "suspended":
        return "all its ranks are stopped"
    if reason == "alike":
        who = f"all {len(waiting)} ranks" if len(waiting) == launch.size else f"the {len(waiting)} ranks that were seen"
        return f"{who} wait alike{common_place(waiting)}"
    if reason == "ras" and launch.ras:
        return f"{names_of(suspects)} {launch.ras.what}" if suspects else launch.ras.what
    places = {own_place(rank) if rank.frames else "" for rank in suspects}
    where = f"in {min(places)}" if len(places) == 1 and min(places) else "elsewhere"
    state = reason if reason in ("gone", "stopped") else where
    if reason == "other-call":
        state = f"in another collective{common_place(suspects).replace(' in ', ': ', 1)}"
    return f"{names_of(suspects)} {'is' if len(suspects) == 1 else 'are'} {state}; {the_others(waiting)}"


def _quiet_seconds(launch: SampledLaunch, waiting: Sequence[SeenRank]) -> float:
    """The kernel knows when a TCP connection last moved a byte. That says nothing where the data goes by RDMA."""
    quiet = [rank.sample.quiet_seconds for rank in waiting if rank.sample.quiet_seconds is not None]
    return max(launch.seconds, median_low(quiet)) if quiet and not launch.uses_gpu_collectives else launch.seconds


def _gpus_and_rails(launch: SampledLaunch) -> list[str]:
    loads = [(rank, rank.sample.load) for rank in launch.ranks if rank.sample.load]
    odd = [f"{names_of([rank])}: {load}" for rank, load in loads if not load.spins]
    lines = [f"{len(loads) - len(odd)} of {len(loads)} GPUs run a kernel at idle power"] if loads else []
    lines += odd if len(odd) <= _MOST_SUSPECTS_SHOWN else []
    if launch.network_rates:
        lines.append(f"the busiest host moved {max(launch.network_rates):,.0f} bytes a second for the job")
    return lines
