"""What is new since the last run, for a log that stays quiet while nothing changes."""

import re
from collections.abc import Iterator

from hostcheck.outputs.terminal import printable
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding


def changes(before: Outcome | None, after: Outcome) -> list[str]:
    """A line for each finding that appeared, changed severity or cleared. `before` is None at the first run.

    Keep `standing(before, after)` as the next `before`, so that a finding outlasts a run that could not check it.
    """
    return [_line(change, finding) for change, finding in changed_findings(before, after)]


def changed_findings(before: Outcome | None, after: Outcome) -> Iterator[tuple[str, Finding]]:
    old, new = _by_identity(before), _by_identity(standing(before, after))
    silenced = {_identity(finding) for finding, _ in after.silenced}
    for key, finding in new.items():
        if key not in old:
            yield "appeared", finding
        elif old[key].severity != finding.severity:
            yield "changed", finding
    for key, finding in old.items():
        if key not in new:
            yield "silenced" if key in silenced else "cleared", finding


def standing(before: Outcome | None, after: Outcome) -> Outcome:
    """`after`, with the earlier findings that it could not judge."""
    judged = {_identity(finding) for finding in (*after.findings, *(finding for finding, _ in after.silenced))}
    kept = [
        finding for key, finding in _by_identity(before).items() if key not in judged and _is_hidden(finding, after)
    ]
    return after._replace(findings=(*after.findings, *kept))


def _is_hidden(finding: Finding, outcome: Outcome) -> bool:
    check = next((check for check in outcome.checks if check.rule == finding.rule), None)
    if check is None or check.explained_by:
        return True
    subjects = set(finding.subjects)
    return any(not subjects or not gap.subjects or subjects.intersection(gap.subjects) for gap in check.blind)


def _by_identity(outcome: Outcome | None) -> dict[object, Finding]:
    return {_identity(finding): finding for finding in (outcome.findings if outcome else ())}


def _identity(finding: Finding) -> object:
    """Figures change from run to run, and plurals with them. A digit within a name is no figure."""
    wording = re.sub(r"(?<![\w.])x?\d[\d.,]*(e[+-]?\d+)?( times)?|\bonce\b|s\b", "", finding.what)
    return finding.rule, frozenset(finding.subjects), wording


def _line(event: str, finding: Finding) -> str:
    return printable(f"{event}: {finding.severity} {finding.rule}: {finding.summary}")
