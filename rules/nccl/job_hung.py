from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.job_log.log import Attempt, Log, StartUp
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, warning
from hostcheck.rules.views.logs.attempts import Attempts
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.hang import Hang

_RECORD = "Run again with {variables}. Then give hostcheck the output and the flight-recorder dump of every rank."
_RECORDER = "TORCH_NCCL_DUMP_ON_TIMEOUT=1 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000"
_WITH_GLOO = "While it hangs, `hostcheck job` or `py-spy dump` on each rank shows which rank the others wait for."
_WITHOUT_P2P = (
    "Run with NCCL_P2P_DISABLE=1. If that helps, ACS or the IOMMU blocks traffic between the GPUs: `hostcheck run` "
    "on that host shows which one."
)
# For each cause: what happened, and the fix.
_WORDS = {
    "failed": (
        "failed earlier, and the others then timed out in {call}",
        "Fix that error first, because it caused the timeouts.",
    ),
    "behind": (
        "had not reached {call} when it timed out",
        "Find out what delayed the rank: data loading, a checkpoint, a branch that only it takes, or a call in "
        "another process group. `py-spy dump` shows that while it hangs. If the work is only slow, raise the "
        "process group's timeout.",
    ),
    "differs": (
        "made a different call while the other ranks called {call}, which timed out",
        "Make every rank call the same collectives, in the same order and with the same sizes. Look for a branch or "
        "a caught exception on some ranks. The smaller group of ranks is probably the wrong one, but this is not "
        "certain.",
    ),
    "silent": (
        "never reported, while all other ranks timed out in {call}",
        "Read the end of that rank's output, and run `hostcheck run` on its host. The rank may also be silent only "
        "because its output is missing or it was killed early.",
    ),
    "network": (
        "every rank in the log entered {call} and none finished it, so no rank is late: suspect the network, or a "
        "stuck GPU",
        "Run `hostcheck run` on the job's hosts, then `hostcheck probe --peer` or nccl-tests between them.",
    ),
    "one-host": (
        "every rank entered {call} and none finished it. They are all on one host, so suspect the links between its "
        "GPUs, or a stuck GPU",
        _WITHOUT_P2P,
    ),
    "unique-id": (
        "never sent the unique id that the other ranks need to start NCCL, so they timed out",
        "Read the end of rank 0's output. It died, or was still busy with work that only it does, such as preparing "
        "data. Do such work before the job, or raise the timeout of init_process_group.",
    ),
    "stuck": (
        "PyTorch's watchdog itself got stuck, and the log cannot say which rank is the cause",
        f"A call to CUDA or NCCL did not return. Check the GPUs with `hostcheck run`. {_RECORD}",
    ),
    "start-up": (
        "ranks timed out at start-up while they waited for others, and the log cannot say which ranks were missing",
        "Look for a rank that never started, failed or was busy, and check that all hosts reach MASTER_ADDR.",
    ),
    "unnamed": ("a collective timed out, and the log cannot say which collective, or which rank is the cause", _RECORD),
    "unknown": ("{call} timed out, and the log cannot say which rank is the cause", _RECORD),
}
_LARGEST_HOST = 8  # GPUs
_MOST_TORN = 2  # It is not likely that more processes of one host all had the same line torn.
_BEGUN = ("network", "devices", "address")  # the kinds of line that a host prints on its way
_UNDECIDED = "ranks made different calls at {call}, and the log cannot say which side is wrong"


@rule("nccl-job-hung", scope="job", commands=("nccl --log",))
def hung(log: Log, job: LoggedJob, attempts: Attempts) -> Iterator[Finding | Unchecked]:
    """A job's log or dumps show ranks that hang in a collective or in NCCL's start-up.

    The finding names the rank that failed earlier, is behind, made a different call, or alone never reported. If every
    rank entered the call, it suspects the network or the links between GPUs. It never names a rank that only waited, or
    whose file may be missing, and it says so if the log cannot tell.

    PyTorch's timeouts for NCCL and gloo need no `NCCL_DEBUG`. Flight-recorder dumps, RAS reports and py-spy dumps are
    matched by rank. Each attempt of a restarted job is checked separately. If a later attempt shows no failure, the
    earlier hang is a note.
    """
    from hostcheck.rules.views.logs.dumped import dumps_alone, with_dumps  # Every command loads this module.
    from hostcheck.rules.views.logs.hang import Hang

    hangs = [failure for failure in attempts.all if failure.reporter == "hang"]
    for failure in hangs:
        hang = Hang(failure, job.hosts, log)
        finding = _finding(hang, _how_to_record(failure.attempt, job))
        finding = finding._replace(evidence=(*finding.evidence, *attempts.place_of(failure)))
        if attempts.has_recovered:
            finding = finding._replace(severity="info")
        if failure is hangs[-1] and not log.dumps.is_empty:  # Each attempt overwrites the dumps of the one before.
            yield from with_dumps(log, job, finding, is_certain=hang.verdict().cause == "failed")
        else:
            yield finding
    if hangs:
        return
    if not log.dumps.is_empty:
        yield from dumps_alone(log, job, has_failed=attempts.has_own_error)
    start_ups = [start_up for host in job.hosts for start_up in host.start_ups.values()]
    if not start_ups and log.dumps.is_empty:
        raise NotApplicable
    has_failed = any(host.has_failed for host in job.everyone) or any(failure.cause for failure in attempts.all)
    if start_ups and not any(start_up.is_finished for start_up in start_ups) and not has_failed:
        yield Unchecked((), start_ups[0].line.file, "the log ends before any host has finished NCCL's start-up")
        yield from _never_joined(job, start_ups[0], log)


def _never_joined(job: LoggedJob, start_up: StartUp, log: Log) -> Iterator[Finding]:
    """Yield a note, and no alarm: the job may still be starting, or the other ranks' file may be missing."""
    from hostcheck.rules.units import ranks_in_words
    from hostcheck.rules.views.logs.placement import ranks_as_subject

    joined = set().union(*(host.ranks.get(start_up.ranks, ()) for host in job.hosts))
    if len(joined) < start_up.ranks <= 2 * len(joined) and not log.omits_repeats:
        missing = sorted(set(range(start_up.ranks)) - joined)
        yield info(
            ranks_as_subject(missing, ()),
            "had not joined NCCL's start-up when the log ended, or its output is missing",
            evidence=[f"{ranks_in_words(joined)} of {start_up.ranks} began it: {start_up.line}"],
            fix="The others wait without a timeout. Check that every rank was started, and read what the missing "
            "ones printed last.",
            kind="never-joined",
        )


def _how_to_record(attempt: Attempt, job: LoggedJob) -> str:
    """Return the advice for a hang that the log cannot explain. It asks only for what the job did not have."""
    if any("operation to complete" in line.text for line in attempt.signs.values()):
        return _WITH_GLOO
    has_info = any(host.transport or host.ranks for host in job.hosts)
    return _RECORD.format(variables=_RECORDER if has_info else f"NCCL_DEBUG=INFO, {_RECORDER}")


def _finding(hang: "Hang", how_to_record: str) -> Finding:
    from hostcheck.rules.views.logs.hang import waiters_in_words
    from hostcheck.rules.views.logs.placement import ranks_as_subject

    verdict, call = hang.verdict(), hang.call
    what, fix = _WORDS[verdict.cause]
    subject = ranks_as_subject(verdict.ranks, map(hang.launch.hosts_by_rank.get, verdict.ranks))
    evidence = list(verdict.evidence)
    if not verdict.ranks:
        what = {"differs": _UNDECIDED, "failed": f"a rank {what}"}.get(verdict.cause, what)
    hosts = set(hang.launch.hosts_by_rank.values())
    if verdict.cause == "network" and len(hosts) < 2 and len(hang.launch.ranks) <= _LARGEST_HOST:
        fix = f"If the job has one host, no network is involved. {_WITHOUT_P2P} Otherwise: {fix}"
    if call and verdict.cause != "differs":
        evidence.append(f"{waiters_in_words(hang.timeouts)} waited for {call.seconds} s: {call.line}")
    return critical(
        subject,
        what.format(call=f"{call.operation} {call.sequence}" if call else "a collective"),
        evidence=evidence,
        fix=fix.replace(_RECORD, how_to_record),
        scope="network" if verdict.cause == "network" else "job",
    )


@hung.also()
def never_started(log: Log, job: LoggedJob, attempts: Attempts) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in job.hosts if host.is_named]
    finishers: dict[str, list[LoggedHost]] = {}
    for host in hosts:
        for key, start_up in host.start_ups.items():
            if start_up.is_finished and start_up.ranks > len(host.ranks.get(start_up.ranks, ())):
                finishers.setdefault(key, []).append(host)
    if not finishers or log.omits_repeats or any(failure.cause for failure in attempts.all):
        raise NotApplicable
    # A job that got past its first call has started everywhere. A killed process loses its last lines.
    has_run = any(each.sequence > 1 for attempt in log.attempts.values() for each in attempt.timeouts.values())
    if has_run and len(finishers) == 1:
        return
    stalled: dict[str, list[LoggedHost]] = {}
    for host in hosts:
        may_be_torn = host.processes <= min(log.torn_stages, _MOST_TORN)
        if not may_be_torn and (key_of_stalled := _unfinished(host, finishers)):
            stalled.setdefault(key_of_stalled, []).append(host)
    for key, members in stalled.items():
        others = finishers[key]
        own = members[0].start_ups[key].line if key in members[0].start_ups else members[0].first(*_BEGUN)
        # Where most hosts lack the line, the log was more likely cut short.
        yield (warning if len(others) >= len(members) else info)(
            together(members),
            "NCCL's start-up never finished here, though it did on the other hosts",
            evidence=[own, f"{together(others)} finished it: {others[0].start_ups[key].line}"],
            fix="Read that host's last lines, and make sure that its log is complete. Then run this there, in "
            "the job's environment:",
            commands=["hostcheck run", "hostcheck nccl"],
            kind="start-up",
        )


def _unfinished(host: LoggedHost, finishers: dict[str, list[LoggedHost]]) -> str | None:
    """Return the communicator in whose start-up the host stopped. One that failed with an error has not hung."""
    if host.has_failed:
        return None
    if host.start_ups:
        key, last = list(host.start_ups.items())[-1]
        return key if not last.is_finished and key in finishers else None
    # Older releases announce no start, so the host must be needed to make up the communicator.
    key, others = next(iter(finishers.items()))
    size = others[0].start_ups[key].ranks
    finished = sum(len(other.ranks.get(size, ())) for other in others)
    is_log_whole = finished > 1 and 2 * finished >= size
    has_begun = host.first(*_BEGUN) if is_log_whole else len(others) > 1 and host.first("network")
    return key if finished < size and has_begun else None
