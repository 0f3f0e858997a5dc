"""Builds the findings of `job-stalled` for a sampled job."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.units import duration
from hostcheck.rules.views.sampled.condition import Conditions, LaunchCondition
from hostcheck.rules.views.sampled.job import SampledLaunch, SeenRank, names_of
from hostcheck.rules.views.sampled.wording import (
    common_place,
    details,
    the_others,
    where_they_are,
)

_MOST_SUSPECTS_SHOWN = 3
_ADVICE = {
    "gone": "Read the end of that rank's output, and look for the OOM killer in its host's `dmesg`. "
    "The other ranks cannot go on without it, so restart the job.",
    "stopped": "Find out who stopped the process: a debugger, a profiler or a signal. `kill -CONT PID` on its host "
    "resumes it.",
    "suspended": "Find out who suspended the job. Under Slurm, `scontrol resume` resumes it.",
    "elsewhere": "Find out what that code waits for, such as a file server or a lock. If it only saves a checkpoint or "
    "evaluates, the job will continue by itself.",
    "other-call": "Make every rank call the same collectives in the same order. Look for a branch that only some "
    "ranks take.",
    "alike": "No rank's own code delays the others, so suspect a GPU or the network. Fix any fault that is listed for "
    "the job's hosts. If there is none, stop the job and test the paths between the hosts with `hostcheck probe "
    "--hosts`.",
}
_SEE_THE_REST = (
    "The cause is probably a rank that was not seen. Sample all the job's hosts, and check any host that did not "
    "answer."
)


def judge(views: Views) -> Iterator[Finding | Unchecked]:
    """Yield a finding for each launch that is stalled, and a gap for each whose progress is not known."""
    conditions = views[Conditions]
    if not conditions.all:
        raise NotApplicable
    for launch, condition in conditions.all:
        if condition.state == "stalled":
            yield _finding(launch, condition)
        elif condition.state != "running":
            yield Unchecked(launch.ids, str(launch), condition.why or "the job is still starting")


def _finding(launch: SampledLaunch, condition: LaunchCondition) -> Finding:
    suspects, reason = condition.suspects, condition.reason
    seconds = _quiet_seconds(launch, condition.waiting)
    evidence = [f"the job has made no progress for at least {duration(seconds)}"]
    for rank in suspects[:_MOST_SUSPECTS_SHOWN]:
        evidence += details(rank)
    evidence += [*where_they_are(launch.ranks), *launch.describe_unseen()]
    advice = _ADVICE.get(reason, "")
    if reason == "ras" and launch.ras:
        evidence += launch.ras.evidence
        advice = launch.ras.fix
    if reason == "alike":
        evidence += _gpus_and_rails(launch)
        if launch.unseen:
            advice = _SEE_THE_REST
    make = critical if reason == "gone" else warning
    # A rank that no host showed must be on a host that is silent, or on one where the job no longer runs.
    absent = [*launch.job.silent] if reason in ("alike", "ras") else launch.job.empty_hosts
    is_unplaced = bool(launch.unseen) and not any(rank.host for rank in suspects)
    subject = launch.job.subject(suspects, absent if is_unplaced else ())
    return make(subject, _what(launch, condition), evidence=evidence, fix=advice, kind=reason, peak=seconds)


def _what(launch: SampledLaunch, condition: LaunchCondition) -> str:
    suspects, waiting, reason = condition.suspects, condition.waiting, condition.reason
    if reason == "suspended":
        return "all its ranks are stopped"
    if reason == "alike":
        who = f"all {len(waiting)} ranks" if len(waiting) == launch.size else f"the {len(waiting)} ranks that were seen"
        return f"{who} wait{common_place(waiting)}"
    if reason == "ras" and launch.ras:
        return f"{names_of(suspects)} {launch.ras.what}" if suspects else launch.ras.what
    places = {rank.line for rank in suspects}
    where = f"in {min(places)}" if len(places) == 1 and min(places) else "elsewhere"
    state = reason if reason in ("gone", "stopped") else where
    if reason == "other-call":
        state = f"in another collective{common_place(suspects).replace(' in ', ': ', 1)}"
    return f"{names_of(suspects)} {'is' if len(suspects) == 1 else 'are'} {state}; {the_others(waiting)}"


def _quiet_seconds(launch: SampledLaunch, waiting: Sequence[SeenRank]) -> float:
    """Return how long the job's TCP connections have been idle. That says nothing if the data goes by RDMA."""
    quiet = [rank.sample.quiet_seconds for rank in waiting if rank.sample.quiet_seconds is not None]
    by_tcp = median_low(quiet) if quiet and not launch.uses_gpu_collectives else 0
    return max(launch.seconds, launch.still_seconds, by_tcp)


def _gpus_and_rails(launch: SampledLaunch) -> list[str]:
    loads = [(rank, rank.sample.load) for rank in launch.ranks if rank.sample.load]
    odd = [f"{names_of([rank])}: {load}" for rank, load in loads if not load.spins]
    lines = (
        [f"{len(loads) - len(odd)} of {len(loads)} GPUs are busy at idle power, as when they wait in a collective"]
        if loads
        else []
    )
    if len(odd) <= _MOST_SUSPECTS_SHOWN:
        lines += odd
    if launch.network_rates:
        lines.append(f"the busiest host moved {max(launch.network_rates):,.0f} bytes a second for the job")
    return lines
