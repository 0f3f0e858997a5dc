"""Finds why the launchers or ranks of a sampled job do not meet."""

from collections.abc import Iterator, Sequence

from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.units import duration
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.progress.meeting_faults import (
    NODE_RANKS,
    OPEN_THE_PORT,
    SECONDS_TO_LISTEN,
    describe,
    own_fault,
)
from hostcheck.rules.views.progress.meetings import GRACE_SECONDS, Meeting
from hostcheck.rules.views.sampled.condition import Conditions, LaunchCondition
from hostcheck.rules.views.sampled.job import SampledJob, SampledLaunch, names_of
from hostcheck.rules.views.sampled.wording import details, the_others, where_they_are

_MOST_LINES = 6
_START_IT = (
    "Read that host's output, because its launcher may have failed or never started. In a batch script, start the "
    "launcher with srun, since the script runs only on the first host."
)


def judge(views: Views) -> Iterator[Finding | Unchecked]:
    """Yield the most exact reason for which the job has not started, or a gap while it still may."""
    job, conditions = views[SampledJob], views[Conditions]
    if not job.meetings and not conditions.all:
        raise NotApplicable
    own_faults = [own_fault(meeting, job.subject(hosts=[host])) for host, meeting in job.meetings]
    findings = [finding for finding in own_faults if finding] or list(_disagreements(job))
    for launch, condition in conditions.all:
        if not findings and condition.reason == "joining" and launch.age >= GRACE_SECONDS:
            findings.append(_ranks_never_meet(launch, condition))
    if not findings and job.meetings and min(meeting.age for _, meeting in job.meetings) >= GRACE_SECONDS:
        findings.append(_launchers_never_meet(job))
    yield from findings
    if not findings and conditions.state == "starting":
        yield Unchecked((job.id,), "the rendezvous", "the job is still starting")


def _evidence(meetings: Sequence[tuple[str, Meeting]]) -> list[str]:
    return [f"{host}: {describe(meeting)}" for host, meeting in meetings[:_MOST_LINES]]


def _disagreements(job: SampledJob) -> Iterator[Finding]:
    """Yield the first way in which the launchers' options keep them from ever meeting."""
    launchers = [(host, meeting) for host, meeting in job.meetings if meeting.role == "launcher"]
    launchers = [(host, meeting) for host, meeting in launchers if meeting.expected > 1]
    if not launchers or min(meeting.age for _, meeting in launchers) < SECONDS_TO_LISTEN:
        return
    for name, groups in (
        ("port", group_by(launchers, lambda each: each[1].port)),
        ("--nnodes", group_by(launchers, lambda each: each[1].expected)),
    ):
        # One allocation may hold several launches, each of which is complete in itself.
        if len(groups) > 1 and len(launchers) <= max(meeting.expected for _, meeting in launchers):
            usual, *others = commonest_first(groups).values()
            odd = [each for group in others for each in group]
            subject = job.subject(hosts=[host for host, _ in odd] if len(usual) > len(odd) else [])
            what = f"its launchers disagree about the {name}: {' and '.join(map(str, groups))}"
            fix = "Give torchrun the same rendezvous options on every host."
            yield warning(subject, what, evidence=_evidence([usual[0], *odd]), fix=fix, kind="options-differ")
            return
    for (_, _, number), twins in group_by(
        launchers, lambda each: (each[1].address, each[1].port, each[1].node_rank)
    ).items():
        if number is not None and len(twins) > 1:
            what = f"{host_list(host for host, _ in twins)} have the same --node_rank {number}"
            yield warning(job.subject(), what, evidence=_evidence(twins), fix=NODE_RANKS, kind="same-node-rank")
            return


def _absent_hosts(job: SampledJob) -> tuple[list[str], list[str]]:
    """Return the hosts that may be the ones that never came, and a line of evidence for each kind."""
    lines = [f"{host_list(job.empty_hosts)}: no launcher and no rank of the job runs there"] if job.empty_hosts else []
    lines += [f"{name}: {why}" for name, why in list({**job.unstarted, **job.silent}.items())[:_MOST_LINES]]
    return [*job.empty_hosts, *job.unstarted, *job.silent], lines


def _launchers_never_meet(job: SampledJob) -> Finding:
    meetings = job.meetings
    expected, waited = max(meeting.expected for _, meeting in meetings), min(meeting.age for _, meeting in meetings)
    absent, lines = _absent_hosts(job)
    cut_off = [(host, meeting) for host, meeting in meetings if not meeting.serves and not meeting.is_connected]
    endpoint, blamed = meetings[0][1].endpoint, []
    if absent and len(meetings) < expected:
        what, fix = f"{host_list(absent)} never joined the rendezvous at {endpoint}", _START_IT
        blamed = absent if len(absent) <= expected - len(meetings) else []
    elif cut_off and any(meeting.serves for _, meeting in meetings):
        blamed = [host for host, _ in cut_off]
        what, fix = f"{host_list(blamed)} cannot reach the rendezvous at {cut_off[0][1].endpoint}", OPEN_THE_PORT
    elif cut_off:
        what, fix = f"none of the hosts that answered serves the rendezvous at {endpoint}", OPEN_THE_PORT
    else:
        arrived = max(len(meetings), *(meeting.arrived for _, meeting in meetings))
        what = f"its rendezvous at {endpoint} has {arrived} of {expected} members after {duration(waited)}"
        fix = "Check that --nnodes or WORLD_SIZE is what the job really has, and that every host has started."
    evidence = [*lines, *_evidence(cut_off or meetings)]
    return warning(job.subject(hosts=blamed), what, evidence=evidence, fix=fix, kind="peers-missing", peak=waited)


def _ranks_never_meet(launch: SampledLaunch, condition: LaunchCondition) -> Finding:
    job, suspects = launch.job, condition.suspects
    absent, lines = _absent_hosts(job) if launch.unseen else ([], [])
    evidence = [*where_they_are(launch.ranks), *launch.describe_unseen(), *lines]
    evidence.append(f"the youngest rank started {duration(launch.age)} ago")
    if suspects:
        verb = "is" if len(suspects) == 1 else "are"
        what = f"{names_of(suspects)} {verb} still in {suspects[0].line}; {the_others(condition.waiting)}"
        fix = "Move slow preparation out of the job's start, or raise the timeout of init_process_group."
        evidence += details(suspects[0])
    elif absent:
        what, fix = f"its ranks wait at the rendezvous, and {host_list(absent)} never joined", _START_IT
    else:
        what = f"its ranks have not all joined the rendezvous after {duration(launch.age)}"
        fix = (
            "Check that every rank has started, with its own RANK and the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT."
        )
    subject = job.subject(suspects, () if suspects else absent)
    return warning(subject, what, evidence=evidence, fix=fix, kind="ranks-missing", peak=launch.age)
