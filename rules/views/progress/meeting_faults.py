"""What one process shows to be wrong with its rendezvous. `run` and `job` both report these."""

from hostcheck.rules.finding import LOCAL_REASON, Finding, Ref, Subject, warning
from hostcheck.rules.units import duration
from hostcheck.rules.views.progress.meetings import GRACE_SECONDS, Meeting

SECONDS_TO_LISTEN = 30  # torchrun opens its store as soon as it has loaded PyTorch
NODE_RANKS = (
    "Give each host's torchrun its own --node_rank, starting with 0 on the master. Under Slurm, pass $SLURM_NODEID, "
    "and let the shell on each host expand it."
)
OPEN_THE_PORT = (
    "Check that the job has started on that host, that all hosts have the same address and port for it, and that no "
    "firewall blocks the port."
)


def own_fault(meeting: Meeting, subject: Subject) -> Finding | None:
    """Return a fault that this process has whatever the other hosts do."""
    process = f"pid {meeting.pid}, which started {duration(meeting.age)} ago,"
    if meeting.role == "script" and meeting.age >= GRACE_SECONDS and meeting.arrived == 1:
        kind, what = "no-srun", f"it waits for {meeting.expected} tasks, but the batch script started only one process"
        seen = f"{process} runs outside any job step. It listens on port {meeting.port}, and only it has connected"
        fix = "In the batch script, put srun before the command, so that Slurm starts every task."
    elif meeting.role != "launcher" or meeting.age < SECONDS_TO_LISTEN:
        return None
    elif meeting.node_rank == 0 and meeting.serves and meeting.reaches_another_host and not meeting.is_own_address:
        kind, what = "second-master", "torchrun has --node_rank 0 on a host that is not the master"
        seen = f"{process} serves a store of its own, and is connected to another host's at {meeting.endpoint}"
        fix = NODE_RANKS
    elif meeting.is_own_address and not meeting.serves and not meeting.is_connected:
        kind, what = "not-served", f"nobody serves the rendezvous at {meeting.endpoint}, which is this host's address"
        seen = f"{process} neither listens on port {meeting.port} nor is connected to it"
        fix = NODE_RANKS
        if meeting.node_rank is None:
            fix = (
                "torchrun serves the endpoint only if its host's name resolves to that address. Correct /etc/hosts, or "
                "add --rdzv_conf=is_host=1 on this host alone."
            )
    else:
        return None
    finding = warning(subject, what, evidence=[seen], fix=fix, kind=kind, peak=meeting.age)
    return finding.with_refs([Ref("topic", LOCAL_REASON, affected=True)])


def long_wait(meeting: Meeting, subject: Subject) -> Finding | None:
    """Return a finding about a process that has waited too long for a reason that lies elsewhere."""
    peers = "hosts" if meeting.role == "launcher" else "ranks"
    if meeting.age < GRACE_SECONDS:
        return None
    if meeting.serves and meeting.arrived < meeting.expected:
        kind, what = (
            "peers-missing",
            f"only {meeting.arrived} of {meeting.expected} {peers} have joined its rendezvous",
        )
        fix = f"Find the {peers} that are missing. They may not have started, or may not reach {meeting.endpoint}."
    elif not meeting.serves and not meeting.is_connected:
        kind, what, fix = "not-reached", f"it cannot reach its rendezvous at {meeting.endpoint}", OPEN_THE_PORT
    else:
        return None
    return warning(subject, what, evidence=[describe(meeting)], fix=fix, kind=kind, peak=meeting.age)


def describe(meeting: Meeting) -> str:
    """Return a line of evidence about a process that waits."""
    state = "is connected to" if meeting.is_connected else "is not connected to"
    place = "" if meeting.node_rank is None else f" has node rank {meeting.node_rank},"
    return (
        f"pid {meeting.pid}{place} started {duration(meeting.age)} ago, and "
        f"{'serves' if meeting.serves else state} the store at {meeting.endpoint}"
    )
