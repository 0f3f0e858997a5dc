import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, warning
from hostcheck.rules.views.logs.attempts import Attempts

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.failure import Failure, Placed

_MOST_QUOTED = 3
_LONGEST_IN_SUMMARY = 160


@rule("job-failed", scope="job", commands=("nccl --log",))
def failed(attempts: Attempts) -> Iterator[Finding | Unchecked]:
    """A job's log shows that it crashed or was killed.

    The finding quotes the earliest error that no other error caused, whatever its wording: an exception, an abort, a
    CUDA or HIP error, a signal, an out-of-memory kill, or an exit that the launcher reports. Ranks that only lost a
    peer, timed out or got SIGTERM are never named, even as torchrun's "Root Cause".

    An error that the job survived is not flagged. A time limit, an outside SIGTERM or a merely logged exception is a
    warning. A cancelled or successfully restarted job is a note. Timeouts belong to `nccl-job-hung`, and NCCL's own
    errors to `nccl-init-failure`.
    """
    for failure in attempts.all:
        if failure.first and failure.reporter == "job-failed":
            finding = _finding(failure, failure.first, attempts.place_of(failure))
            yield finding._replace(severity="info") if attempts.has_recovered or failure.has_gone_on else finding


def _finding(failure: "Failure", first: "Placed", more_evidence: list[str]) -> Finding:
    from hostcheck.rules.views.logs.error_advice import advice_for  # Every command loads this module.
    from hostcheck.rules.views.logs.error_roles import is_oom_kill, role_of
    from hostcheck.rules.views.logs.placement import ranks_as_subject

    advice, suspects = advice_for(first), failure.suspects
    ranks = sorted({each.rank for each in suspects if each.rank is not None})
    subject = ranks_as_subject(ranks, (each.host for each in suspects))
    what = advice.what if ranks else f"the job {advice.what}"
    if first.role == "own" and first.error.kind != "exit" and not is_oom_kill(first.error):
        raised = first.error.last if role_of(first.error.last) == "own" else first.error
        text = raised.line.text.rpartition("with exception: ")[2]
        what += f": {text[:_LONGEST_IN_SUMMARY]}"
        if len(text) > _LONGEST_IN_SUMMARY:
            what += "..."
    make = critical if any(each.error.kind != "logged" for each in (first, *failure.errors)) else warning
    if first.role == "stop" and advice.scope != "node":
        make = info if re.search(r"CANCELLED AT \S+(?!\S| DUE TO)|Interrupt|signal: 2\b", first.line.text) else warning
    evidence = [*_evidence(failure, first), *more_evidence]
    return make(subject, what, evidence=evidence, fix=advice.fix, scope=advice.scope)


def _evidence(failure: "Failure", first: "Placed") -> Iterator[object]:
    from hostcheck.rules.units import ranks_in_words

    error = first.error
    yield first.line
    if first.line.text.endswith(":") or first.line.text.endswith("Error"):
        yield from error.details[:2]
    last = error.last
    if last is not error:
        yield f"which led to {last.line}"
    if frame := error.frame or last.frame:
        yield f"it was raised at {frame}"
    if first.role in ("exit", "report"):
        mentions = [each.line for each in failure.all if each.error.kind == "mention"]
        yield from (f"this line before it may be the reason: {line}" for line in mentions[:1])
    others = {each.wording: each for each in reversed(failure.causes) if each.error is not last}
    others.pop(first.wording, None)
    worded = [each for each in others.values() if each.error.kind != "exit"]
    for each in sorted(worded, key=lambda each: each.line)[:_MOST_QUOTED]:
        yield f"another error{'' if each.rank is None else f', of rank {each.rank}'}: {each.line}"
    if victims := failure.victims:
        ranks = {each.rank for each in victims if each.rank is not None} - {each.rank for each in failure.suspects}
        who = ranks_in_words(ranks) if ranks else "other processes"
        if first is not victims[0]:
            yield f"{who} lost a peer or gave up waiting: {victims[0].line}"
        elif ranks:
            yield f"{who} lost a peer or gave up waiting"
    if failure.has_gone_on:
        yield "the job's output goes on after it: it was restarted, or only one of its steps failed"
