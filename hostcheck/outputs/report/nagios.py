"""The report as a Nagios plugin prints it: a status line with performance data, then a line for each finding."""

from collections import Counter

from hostcheck.checking import Report
from hostcheck.outputs.report.folding import fold_findings, unchecked_by_reason
from hostcheck.outputs.report.text import blind_spot_lines
from hostcheck.outputs.terminal import printable
from hostcheck.rules.engine import Outcome

_WORDS = ("OK", "WARNING", "CRITICAL")
_MOST_CHARACTERS_IN_HEADLINE = 200


def render(report: Report) -> str:
    return render_outcome(report.outcome)


def render_outcome(outcome: Outcome) -> str:
    findings = fold_findings(outcome.findings)
    alarms = [finding for finding in findings if finding.is_alarm]
    counts = Counter[str](finding.severity for finding in alarms) + Counter(check.result for check in outcome.checks)
    headline = f"no alarm, {counts['pass']} passed"
    if outcome.coverage == "partial":
        headline = f"partly checked, {headline}"
    if alarms:
        headline = f"{alarms[0].rule}: {alarms[0].summary}"[:_MOST_CHARACTERS_IN_HEADLINE]
        if len(alarms) > 1:
            headline += f" (and {len(alarms) - 1} more)"
    if counts["skipped"]:
        headline += f", {counts['skipped']} not checked"
    figures = " ".join(f"{name}={counts[name]};;;0" for name in ("critical", "warning", "pass", "skipped"))
    details = [f"{finding.severity} {finding.rule}: {finding.summary}" for finding in findings]
    details += [f"not checked: {', '.join(rules)}: {why}" for why, rules in unchecked_by_reason(outcome.checks).items()]
    details += [f"not seen: {line}" for line in blind_spot_lines(outcome)]
    word = _WORDS[outcome.status] if alarms or outcome.coverage == "full" else "UNKNOWN"
    status = f"HOSTCHECK {word} - {_plain(headline)} | {figures}"
    return "\n".join([status, *map(_plain, details)]) + "\n"


def _plain(text: str) -> str:
    """On any line, Nagios takes what follows a bar for performance data."""
    return printable(text).replace("|", "/")
