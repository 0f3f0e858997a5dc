from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.job_log.log import Attempt, Log
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical, info, warning
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.hang import Hang

_RECORD = (
    "Run again with NCCL_DEBUG=INFO, TORCH_NCCL_DUMP_ON_TIMEOUT=1 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000, "
    "and give the output of every rank."
)
# By cause: what happened around the call, and the fix.
_WORDS = {
    "failed": (
        "failed earlier, and the others then timed out in {call}",
        "Fix that error: the timeouts follow from it.",
    ),
    "behind": (
        "had not reached {call} when it timed out",
        "Find what kept it: data loading, a checkpoint, a branch that only it takes, or a call in another process "
        "group. `py-spy dump` shows that while it hangs. If the work is just slow, raise the process group's timeout.",
    ),
    "differs": (
        "made another call than the rest in the place of {call}, which timed out",
        "Make every rank call the same collectives, in the same order and with the same sizes. Look for a branch or a "
        "caught exception on some ranks; the smaller side is only the likelier one to be wrong.",
    ),
    "silent": (
        "never reported, while all other ranks timed out in {call}",
        "Look there first, though a rank is also silent when its output is missing or it was killed early. "
        "Read the end of its output, and check its host with `hostcheck run`.",
    ),
    "network": (
        "every rank in the log entered {call} and none finished it, so no rank is late: suspect the network, "
        "or else a stuck GPU",
        "Run `hostcheck run` on the job's hosts, then `hostcheck probe --peer` or nccl-tests between them.",
    ),
    "stuck": (
        "PyTorch's watchdog itself got stuck, and the log cannot say which rank is the cause",
        f"A call to CUDA or NCCL did not return. Check the GPUs with `hostcheck run`. {_RECORD}",
    ),
    "start-up": (
        "ranks timed out at start-up while they waited for others, and the log cannot say for which",
        "Look for a rank that never started, failed or was busy, and check that all hosts reach MASTER_ADDR.",
    ),
    "unnamed": ("a collective timed out, and the log cannot say which, or which rank is the cause", _RECORD),
    "unknown": ("{call} timed out, and the log cannot say which rank is the cause", _RECORD),
}
_BEGUN = ("network", "devices", "address")  # the kinds of line that a host prints on its way
_UNDECIDED = "ranks made different calls in the place of {call}, and the log cannot say which side is wrong"


@rule("nccl-job-hung", scope="job", commands=("nccl --log",))
def hung(log: Log, job: LoggedJob) -> Iterator[Finding | Unchecked]:
    """A job's log shows a collective that timed out, or a host that never finished NCCL's start-up.

    PyTorch's watchdog reports a timeout with or without `NCCL_DEBUG`. The finding names the rank and host to look at
    first: one that failed earlier, is behind, called something else, or alone never reported. If every rank entered the
    call, the network is the suspect. Ranks that only waited are never named, and where the log cannot say, the finding
    says so.

    Each attempt of a restarted job is judged alone. A hang is only a note once a later attempt shows no failure.
    """
    from hostcheck.rules.views.logs.hang import Hang  # every command loads this module

    attempts = [log.attempts[number] for number in sorted(log.attempts)]
    has_failed = any(host.has_failed for host in (*job.hosts, *job.strays))
    if not any(_has_hung(attempt, has_failed) for attempt in attempts):
        start_ups = [start_up for host in job.hosts for start_up in host.start_ups.values()]
        if not start_ups:
            raise NotApplicable
        if not any(start_up.is_finished for start_up in start_ups) and not has_failed:
            yield Unchecked((), start_ups[0].line.file, "the log ends before any host has finished NCCL's start-up")
        return
    last = attempts[-1]
    has_recovered = not (last.has_hung or last.crashes or last.exits)
    for number, attempt in enumerate(attempts, 1):
        if _has_hung(attempt, has_failed):
            finding = _finding(Hang(attempt, job.hosts, log.omits_repeats))
            if len(attempts) > 1:
                outcome = ", and the last shows no failure" if has_recovered else ""
                place = f"this was attempt {number} of the {len(attempts)} in the log{outcome}"
                finding = finding._replace(evidence=(*finding.evidence, place))
            yield finding._replace(severity="info") if has_recovered else finding


def _has_hung(attempt: Attempt, has_nccl_failed: bool) -> bool:
    """An error of NCCL's also makes a rank signal the others, or keeps them waiting at start-up."""
    has_timed_out = attempt.timeouts or attempt.stuck or any(sign.kind == "damaged" for sign in attempt.signs)
    return bool(has_timed_out or (attempt.signs and not has_nccl_failed))


def _finding(hang: "Hang") -> Finding:
    from hostcheck.rules.views.logs.hang import ranks_in_words, waiters_in_words

    verdict, call = hang.verdict(), hang.call
    what, fix = _WORDS[verdict.cause]
    subject, evidence = HOST, list(verdict.evidence)
    if verdict.ranks:
        hosts = list(dict.fromkeys(filter(None, map(hang.launch.hosts_by_rank.get, verdict.ranks))))
        label = ranks_in_words(verdict.ranks) + (f" on {fold(hosts)}" if hosts else "")
        subject = Named(label, (*(f"rank:{rank}" for rank in verdict.ranks), *hosts), "host")
    elif verdict.cause == "differs":
        what = _UNDECIDED
    if call:
        what = what.format(call=f"{call.operation} {call.sequence}")
        if verdict.cause != "differs":
            evidence.append(f"{waiters_in_words(hang.timeouts)} waited for {call.seconds} s: {call.line}")
    return critical(subject, what, evidence=evidence, fix=fix, scope="network" if verdict.cause == "network" else "job")


@hung.also()
def never_started(log: Log, job: LoggedJob) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in job.hosts if host.is_named]
    finishers: dict[str, list[LoggedHost]] = {}
    for host in hosts:
        for key, start_up in host.start_ups.items():
            if start_up.is_finished and start_up.ranks > len(host.ranks.get(start_up.ranks, ())):
                finishers.setdefault(key, []).append(host)
    if not finishers or log.omits_repeats:
        raise NotApplicable
    # A job that got past its first call has started everywhere. A killed process loses its last lines.
    has_run = any(each.sequence > 1 for attempt in log.attempts.values() for each in attempt.timeouts.values())
    if has_run and len(finishers) == 1:
        return
    stalled: dict[str, list[LoggedHost]] = {}
    for host in hosts:
        if key_of_stalled := _unfinished(host, finishers):
            stalled.setdefault(key_of_stalled, []).append(host)
    for key, members in stalled.items():
        others = finishers[key]
        own = members[0].start_ups[key].line if key in members[0].start_ups else members[0].first(*_BEGUN)
        # Where most hosts lack the line, the log was more likely cut short.
        yield (warning if len(others) >= len(members) else info)(
            together(members),
            "NCCL's start-up never finished here, though it did on the other hosts",
            evidence=[own, f"{together(others)} finished it: {others[0].start_ups[key].line}"],
            fix="Unless its log is cut short, read that host's last lines, and check it in the job's environment:",
            commands=["hostcheck run", "hostcheck nccl"],
            kind="start-up",
        )


def _unfinished(host: LoggedHost, finishers: dict[str, list[LoggedHost]]) -> str | None:
    """The communicator that the host stopped in. One that failed with an error has not hung."""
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
