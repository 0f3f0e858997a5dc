"""What was fixed, what remains and what is new since an earlier gathering of reports."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hostcheck.fleet.verdicts import HostVerdict
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding import UNKNOWN_KIND, Finding, Unchecked
from hostcheck.state.passing import was_judged

Course = Literal["new", "remains", "unchecked", "fixed"]
COURSES: Mapping[Course, str] = {"new": "new", "remains": "remains", "unchecked": "not checked again", "fixed": "fixed"}


class FindingChange(NamedTuple):
    course: Course
    host: str
    fault: Finding


def changes_since(
    before: Mapping[str, HostVerdict], now: Mapping[str, HostVerdict], compared: Outcome
) -> list[FindingChange]:
    """Return what became of each fault.

    A fault is fixed only if it was looked for again. `compared` is what the fleet's rules say now.
    """
    unjudged: dict[str, set[str]] = {}
    for check in compared.checks:
        unjudged[check.rule] = {host for gap in check.unchecked for host in gap.subjects}
    for finding, _ in compared.silenced:
        unjudged[finding.rule] |= set(finding.subjects)
    changes = []
    for host in {**now, **before}:
        earlier, later = (each.get(host, HostVerdict("missing")) for each in (before, now))
        for fault in later.faults:
            changes.append(FindingChange("remains" if _has(earlier, fault) else "new", host, fault))
        for fault in earlier.faults:
            if _has(later, fault):
                continue
            is_judged = host not in unjudged[fault.rule] if fault.rule in unjudged else _was_judged(later, fault)
            changes.append(
                FindingChange("fixed" if _is_newer(later, earlier) and is_judged else "unchecked", host, fault)
            )
    return changes


def _is_newer(later: HostVerdict, earlier: HostVerdict) -> bool:
    """True unless the later report is missing or old, or was made before the one that has the fault."""
    if later.report is None or later.report.is_old:
        return False
    return not (later.report.time and earlier.report and later.report.time < (earlier.report.time or 0))


def _devices(fault: Finding) -> set[str]:
    """Return a fault's subjects without its jobs and processes."""
    return set(fault.named("device", "known-bug"))


def _has(verdict: HostVerdict, fault: Finding) -> bool:
    """True if the host has this fault. A fault that another job now shows, or on fewer devices, still remains."""
    for other in (*verdict.faults, *(drift for _, drift in verdict.repeats)):
        is_same_kind = other.kind == fault.kind or UNKNOWN_KIND in (other.kind, fault.kind)
        if fault.is_same_fault(other) or (other.rule == fault.rule and is_same_kind and _overlap(fault, other)):
            return True
    return False


def _overlap(first: Finding, second: Finding) -> bool:
    if UNKNOWN_KIND not in (first.kind, second.kind) and first.at_fault("topic") != second.at_fault("topic"):
        return first.rule == "rail-miscabled" and not _devices(first).isdisjoint(_devices(second))
    return not _devices(first).isdisjoint(_devices(second)) or _devices(first) == _devices(second)


def _was_judged(verdict: HostVerdict, fault: Finding) -> bool:
    report = verdict.report
    if report is None or fault.rule not in report.rules:
        return False
    gaps = (Unchecked(report.unjudged[fault.rule], "", ""),) if fault.rule in report.unjudged else ()
    check = CheckResult(fault.rule, "skipped" if gaps else "pass", gaps)
    return was_judged(fault.rule, _devices(fault), Outcome(tuple(verdict.faults), (check,)))
