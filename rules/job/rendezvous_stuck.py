from collections.abc import Iterator, Sequence

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Ref, Subject, Unchecked, warning
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.fleet.symptoms import LOCAL_REASON
from hostcheck.rules.views.progress.meetings import GRACE_SECONDS, Meeting
from hostcheck.rules.views.sampled.condition import Condition, Conditions
from hostcheck.rules.views.sampled.job import SampledJob, SampledLaunch, names_of
from hostcheck.rules.views.sampled.wording import details, duration, own_place, the_others, where_they_are

_SECONDS_TO_LISTEN = 30  # torchrun opens its store as soon as it has loaded PyTorch
_MOST_LINES = 6
_NODE_RANKS = (
    "Give each host's torchrun its own --node_rank, from 0 on the master. Under Slurm, pass $SLURM_NODEID, and let the "
    "shell on each host expand it."
)
_START_IT = (
    "Read that host's output: its launcher may have failed, or was never started. In a batch script, start the launcher "
    "with srun, since the script runs only on the first host."
)
_OPEN_THE_PORT = (
    "Check that the job has started on that host, that all hosts have the same address and port for it, and that no "
    "firewall blocks the port."
)


@rule("job-rendezvous-stuck", scope="job")
def never_meets(meeting: Meeting) -> Iterator[Finding | Unchecked]:
    """A job's launchers or ranks wait for each other at start-up, and will not all arrive.

    The job holds its GPUs and prints nothing until PyTorch gives up, after 10 to 30 minutes. Two faults are flagged
    within a minute: a second host with node rank 0, and an endpoint on this host that nobody serves. After five minutes,
    so are a batch script that lacks `srun`, a store that cannot be reached, and a store that still lacks peers. A launcher
    that has reached its master and only waits is not flagged.

    `hostcheck job` sees all hosts, so it also names a host that never started, launchers whose options disagree, and a
    rank that has not reached `init_process_group`. Of torchrun's command line, only the rendezvous options are read.
    """
    if finding := _own_fault(meeting, meeting) or _long_wait(meeting, meeting):
        yield finding._replace(confirm_after=0)


def _own_fault(meeting: Meeting, subject: Subject) -> Finding | None:
    """Return a fault that this process has whatever the other hosts do."""
    process = f"pid {meeting.pid}, which started {duration(meeting.age)} ago,"
    if meeting.role == "script" and meeting.age >= GRACE_SECONDS and meeting.arrived == 1:
        kind, what = "no-srun", f"waits for {meeting.expected} tasks, but the batch script started only one process"
        seen = f"{process} runs outside any job step. It listens on port {meeting.port}, and only it has connected"
        fix = "In the batch script, put srun before the command, so that Slurm starts every task."
    elif meeting.role != "launcher" or meeting.age < _SECONDS_TO_LISTEN:
        return None
    elif meeting.node_rank == 0 and meeting.serves and meeting.reaches_another_host and not meeting.is_own_address:
        kind, what = "second-master", "torchrun has --node_rank 0 on a host that is not the master"
        seen = f"{process} serves a store of its own, and is connected to another host's at {meeting.endpoint}"
        fix = _NODE_RANKS
    elif meeting.is_own_address and not meeting.serves and not meeting.is_connected:
        kind, what = "not-served", f"nobody serves the rendezvous at {meeting.endpoint}, which is this host's address"
        seen = f"{process} neither listens on port {meeting.port} nor is connected to it"
        fix = _NODE_RANKS
        if meeting.node_rank is None:
            fix = (
                "torchrun serves the endpoint only if its host's name resolves to that address. Correct /etc/hosts, or "
                "add --rdzv_conf=is_host=1 on this host alone."
            )
    else:
        return None
    finding = warning(subject, what, evidence=[seen], fix=fix, kind=kind, peak=meeting.age)
    return finding.with_refs([Ref("topic", LOCAL_REASON, affected=True)])


def _long_wait(meeting: Meeting, subject: Subject) -> Finding | None:
    """Return a finding about a process that has waited too long for a reason that lies elsewhere."""
    peers = "hosts" if meeting.role == "launcher" else "ranks"
    if meeting.age < GRACE_SECONDS:
        return None
    if meeting.serves and meeting.arrived < meeting.expected:
        kind, what = (
            "peers-missing",
            f"only {meeting.arrived} of {meeting.expected} {peers} have come to its rendezvous",
        )
        fix = f"Find the {peers} that are missing. They may not have started, or may not reach {meeting.endpoint}."
    elif not meeting.serves and not meeting.is_connected:
        kind, what, fix = "not-reached", f"cannot reach its rendezvous at {meeting.endpoint}", _OPEN_THE_PORT
    else:
        return None
    return warning(subject, what, evidence=[_describe(meeting)], fix=fix, kind=kind, peak=meeting.age)


def _describe(meeting: Meeting) -> str:
    state = "is connected to" if meeting.is_connected else "is not connected to"
    place = "" if meeting.node_rank is None else f" has node rank {meeting.node_rank},"
    return (
        f"pid {meeting.pid}{place} started {duration(meeting.age)} ago, and "
        f"{'serves' if meeting.serves else state} the store at {meeting.endpoint}"
    )


@never_meets.also("job")
def hosts_never_meet(job: SampledJob, conditions: Conditions) -> Iterator[Finding | Unchecked]:
    if not job.meetings and not conditions.all:
        raise NotApplicable
    own_faults = [_own_fault(meeting, job.subject(hosts=[host])) for host, meeting in job.meetings]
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
    return [f"{host}: {_describe(meeting)}" for host, meeting in meetings[:_MOST_LINES]]


def _disagreements(job: SampledJob) -> Iterator[Finding]:
    """Yield the first way in which the launchers' options keep them from ever meeting."""
    launchers = [(host, meeting) for host, meeting in job.meetings if meeting.role == "launcher"]
    launchers = [(host, meeting) for host, meeting in launchers if meeting.expected > 1]
    if not launchers or min(meeting.age for _, meeting in launchers) < _SECONDS_TO_LISTEN:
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
            yield warning(job.subject(), what, evidence=_evidence(twins), fix=_NODE_RANKS, kind="same-node-rank")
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
        what, fix = f"{host_list(absent)} never came to the rendezvous at {endpoint}", _START_IT
        blamed = absent if len(absent) <= expected - len(meetings) else []
    elif cut_off and any(meeting.serves for _, meeting in meetings):
        blamed = [host for host, _ in cut_off]
        what, fix = f"{host_list(blamed)} cannot reach the rendezvous at {cut_off[0][1].endpoint}", _OPEN_THE_PORT
    elif cut_off:
        what, fix = f"no host that was seen serves the rendezvous at {endpoint}", _OPEN_THE_PORT
    else:
        arrived = max(len(meetings), *(meeting.arrived for _, meeting in meetings))
        what = f"its rendezvous at {endpoint} has {arrived} of {expected} members after {duration(waited)}"
        fix = "Check that --nnodes or WORLD_SIZE is what the job really has, and that every host has started."
    evidence = [*lines, *_evidence(cut_off or meetings)]
    return warning(job.subject(hosts=blamed), what, evidence=evidence, fix=fix, kind="peers-missing", peak=waited)


def _ranks_never_meet(launch: SampledLaunch, condition: Condition) -> Finding:
    job, suspects = launch.job, condition.suspects
    absent, lines = _absent_hosts(job) if launch.unseen else ([], [])
    evidence = [*where_they_are(launch.ranks), *launch.describe_unseen(), *lines]
    evidence.append(f"the youngest rank started {duration(launch.age)} ago")
    if suspects:
        verb = "is" if len(suspects) == 1 else "are"
        what = f"{names_of(suspects)} {verb} still in {own_place(suspects[0])}; {the_others(condition.waiting)}"
        fix = "Move slow preparation out of the job's start, or raise the timeout of init_process_group."
        evidence += details(suspects[0])
    elif absent:
        what, fix = f"its ranks wait to meet, and {host_list(absent)} never came", _START_IT
    else:
        what = f"its ranks have not all met after {duration(launch.age)}"
        fix = (
            "Check that every rank has started, with its own RANK and the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT."
        )
    subject = job.subject(suspects, () if suspects else absent)
    return warning(subject, what, evidence=evidence, fix=fix, kind="ranks-missing", peak=launch.age)
