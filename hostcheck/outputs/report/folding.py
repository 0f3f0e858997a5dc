"""Folds equal findings on several devices into one, for people."""

from collections.abc import Iterable

from hostcheck.collectors.names import fold
from hostcheck.rules.engine import CheckResult
from hostcheck.rules.finding import Finding

_TERSE_WORDS = 5


def fold_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Merge equal findings. The result has the first finding's evidence, and the commands of all."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.severity, finding.what, finding.advice), []).append(finding)
    return [_fold_group(group) for group in groups.values()]


def _fold_group(group: list[Finding]) -> Finding:
    first = group[0]
    labels = [label for finding in group for label in finding.labels]
    others = ("the others show similar evidence",) if any(each.evidence != first.evidence for each in group) else ()
    return first.with_refs(ref for finding in group for ref in finding.refs)._replace(
        label=fold(labels),
        merged_labels=(),
        evidence=first.evidence + others,
        commands=tuple(dict.fromkeys(command for finding in group for command in finding.commands)),
    )


def unchecked_by_reason(checks: Iterable[CheckResult]) -> dict[str, list[str]]:
    """Return the rules that were not fully checked, by reason. A short reason also names an example of where."""
    reasons: dict[str, tuple[str, list[str]]] = {}
    for check in checks:
        for gap in check.unchecked:
            is_terse = len(gap.why.split()) <= _TERSE_WORDS
            _, rules = reasons.setdefault(gap.why, (f"{gap.why} ({gap.origin})" if is_terse else gap.why, []))
            if check.rule not in rules:
                rules.append(check.rule)
    return dict(reasons.values())
