"""Judges a job's logs, and says what they did not show."""

import datetime
from collections.abc import Iterator, Sequence

from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import CheckResult, Outcome, evaluate
from hostcheck.rules.finding import BlindSpot
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.logs.attempts import Attempts
from hostcheck.rules.views.logs.logged import NEEDS_INFO, LoggedJob, together

_RESULTS = ("fail", "skipped", "pass", "not-applicable")  # the gravest first
_WITHOUT_NCCL = "give the log of a run in which NCCL starts"
_IF_NCCL = "give the whole log of a run with NCCL_DEBUG=INFO, if the job uses NCCL"


def judge_log(views: Views) -> Outcome:
    """Run the rules for logs. The views must hold a Policy and a Log."""
    job, today = views[LoggedJob], datetime.datetime.now(datetime.timezone.utc).date()
    outcome = evaluate(rules_of("nccl --log"), "nccl --log", views, hostname=together(job.hosts).label, today=today)
    advice = views.attempt("the coverage", lambda: _how_to_see_nccl(views[Log], job, views[Attempts])) or NEEDS_INFO
    why = "the log has no line from NCCL" if advice == _WITHOUT_NCCL else advice
    checks = tuple(_with_reason(check, why) for check in outcome.checks)
    return outcome._replace(checks=checks, blind_spots=tuple(_blind_spots(views[Log], job, outcome, advice)))


def _how_to_see_nccl(log: Log, job: LoggedJob, attempts: Attempts) -> str:
    """Return the advice for a log that does not show NCCL's transport. NCCL_DEBUG helps only if NCCL runs."""
    if _lacks_nccl(job, attempts):
        return _WITHOUT_NCCL
    if log.mentions_nccl or log.dumps.ras_reports:
        return NEEDS_INFO
    backends = _recorded_backends(log) or ({"gloo"} if log.mentions_gloo else set())
    if backends == {"gloo"}:
        return _WITHOUT_NCCL
    # A healthy job may print nothing about its backend.
    return _IF_NCCL if attempts.has_recovered and not backends else NEEDS_INFO


def _recorded_backends(log: Log) -> set[str]:
    """Return the backends of the process groups in the flight-recorder dumps."""
    return {group.last.backend for dump in log.dumps.recordings.values() for group in dump.groups.values()}


def _lacks_nccl(job: LoggedJob, attempts: Attempts) -> bool:
    """Return whether the job failed before NCCL started, or without it. NCCL_DEBUG would then print nothing."""
    if any(host.lines for host in job.everyone) or attempts.has_recovered:
        return False
    last = attempts.all[-1]
    has_run = last.attempt.timeouts or last.attempt.stuck or any(each.role == "nccl" for each in last.errors)
    return not has_run and not any("[TC]" in line.text for line in last.attempt.signs.values())


def _with_reason(check: CheckResult, why: str) -> CheckResult:
    """Replace the request for NCCL_DEBUG=INFO in a rule's gaps."""
    gaps = (gap._replace(why=why) if gap.why == NEEDS_INFO else gap for gap in check.unchecked)
    return check._replace(unchecked=tuple(gaps))


def _blind_spots(log: Log, job: LoggedJob, outcome: Outcome, advice: str) -> Iterator[BlindSpot]:
    unseen = [host for host in job.hosts if not host.transport and host.spans_hosts is not False]
    if any(host.networks for host in unseen):
        yield BlindSpot("the transport of a network plugin that is not known", "run `hostcheck nccl --pid` on a rank")
    elif unseen or not job.hosts:
        which = f"NCCL's transport on {together(unseen)}" if 0 < len(unseen) < len(job.hosts) else "NCCL's transport"
        yield BlindSpot(which, advice)
    notes = {(finding.rule, finding.kind) for finding in outcome.findings if not finding.is_alarm}
    if ("nccl-init-failure", "warning") in notes:
        yield BlindSpot("the meaning of an unknown NCCL warning", "read the note below")
    has_gap = any(check.unchecked for check in outcome.checks if check.rule in ("nccl-job-hung", "nccl-test-failed"))
    if not outcome.status and (has_gap or ("job-failed", "") in notes):
        yield BlindSpot("whether the job ran to its end", "give its whole log once it has ended")
    if log.unread:
        yield BlindSpot("the files that were not read", "give them again, readable and whole")


def joined(outcomes: Sequence[Outcome]) -> Outcome:
    """Return one outcome that has the findings and gaps of several. Each rule keeps its gravest result."""
    by_rule: dict[str, list[CheckResult]] = {}
    for outcome in outcomes:
        for check in outcome.checks:
            by_rule.setdefault(check.rule, []).append(check)
    checks = []
    for results in by_rule.values():
        gravest = min(results, key=lambda check: _RESULTS.index(check.result))
        checks.append(gravest._replace(unchecked=tuple(gap for check in results for gap in check.unchecked)))
    findings = dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings)
    return Outcome(
        findings=tuple(sorted(findings, key=lambda finding: -finding.weight[0])),
        checks=tuple(checks),
        silenced=tuple(pair for outcome in outcomes for pair in outcome.silenced),
        blind_spots=tuple(dict.fromkeys(spot for outcome in outcomes for spot in outcome.blind_spots)),
    )


def alarms_of_host(outcome: Outcome, hostname: str) -> Outcome:
    """Return only the alarms of a host's own outcome, each labelled with the host, to stand beside those of a log."""
    alarms = [finding for finding in outcome.findings if finding.is_alarm]
    labelled = [each._replace(label=f"{hostname} {each.label}".strip(), merged_labels=()) for each in alarms]
    failed = dict.fromkeys(each.rule for each in alarms)
    return Outcome(tuple(labelled), tuple(CheckResult(rule, "fail") for rule in failed))
