"""The opening of every format of a comparison: which hosts are in which state, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hostcheck.fleet.comparison import Comparison
from hostcheck.fleet.progress import COURSES, Course
from hostcheck.fleet.verdicts import STATES, HostVerdict, State
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.report.text import blind_spot_lines
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding
from hostcheck.rules.views.fleet.causes import RootCause
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.fleet.symptoms import BROKEN_LINKS, SPREADS

WORDS: dict[State, str] = {
    "fail": "fail",
    "warn": "warn",
    "partial": "partly checked",
    "missing": "sent nothing",
    "pass": "pass",
}
# Other faults that have no host as their source keep the host's entry, because their fixes differ from port to port.
_TOLD_BY_CAUSE = {*BROKEN_LINKS, *(rule for spread in SPREADS for rule in spread.victims)}


class FleetFault(NamedTuple):
    finding: Finding
    repeats: tuple[str, ...]  # how the comparison shows the same thing
    is_new: bool


class Trouble(NamedTuple):
    """A fault that several hosts share."""

    hosts: list[str]
    state: State
    faults: Sequence[FleetFault]
    remarks: Sequence[str]


def tally(comparison: Comparison) -> str:
    counts = Counter(verdict.state for verdict in comparison.verdicts.values())
    return ", ".join(f"{counts[state]} {WORDS[state]}" for state in STATES if counts[state]) + "."


def caveats(comparison: Comparison) -> list[str]:
    """Return a sentence for each way in which some hosts' reports prove less than a reader would assume."""
    reports = comparison.fleet.reports
    hosts_by_sentence = {
        "The reports of {} may be out of date, so these hosts do not pass.": [each for each in reports if each.is_old],
        "The reports of {} were made with --only or --skip, so these hosts do not pass.": [
            each for each in reports if each.rules_left_out
        ],
        "The counters of {} had no earlier reading, so flaps, errors and pauses were not checked there. "
        "Gather the reports with --sample 10.": [each for each in reports if each.lacks_earlier_reading],
    }
    sentences = []
    for text, hosts in hosts_by_sentence.items():
        if hosts:
            sentences.append(text.format(host_list(each.label for each in hosts)))
    return sentences


def leading_causes(comparison: Comparison) -> Sequence[RootCause]:
    """Return the causes to list first. If none has a victim, the hosts' own entries already say it all."""
    return comparison.causes if any(cause.victims for cause in comparison.causes) else ()


def troubles(comparison: Comparison) -> list[Trouble]:
    """Return each host's own faults, the worst host first. What a host only suffers from is left out."""
    new = {(each.host, each.fault.rule, each.fault.what) for each in comparison.changes or () if each.course == "new"}
    suffered: dict[str, list[Finding]] = {}
    for cause in comparison.causes:
        for host, findings in cause.victims.items():
            suffered.setdefault(host, []).extend(finding for finding in findings if finding.rule in _TOLD_BY_CAUSE)
    # Hosts whose faults have victims come first, and the others keep the order of their verdicts.
    hosts = dict.fromkeys(
        [*(cause.host for cause in comparison.causes if cause.host and cause.victims), *comparison.verdicts]
    )
    alike: dict[object, Trouble] = {}
    for host in hosts:
        verdict = comparison.verdicts[host]
        own_alarms = [fault for fault in verdict.faults if fault not in suffered.get(host, ())]
        if not own_alarms and not (verdict.report and verdict.report.blind_spots):
            continue
        faults, repeats = [], list(verdict.repeats)
        for finding in fold_findings(own_alarms):
            own = tuple(drift.what for rule, drift in repeats if rule == finding.rule)
            repeats = [each for each in repeats if each[0] != finding.rule]
            faults.append(FleetFault(finding, own, (host, finding.rule, finding.what) in new))
        remarks = _remarks(verdict) + (
            ["This host is also a victim of a cause listed above."] if suffered.get(host) else []
        )
        wording = (
            (each.finding.severity, each.finding.rule, each.finding.summary, each.finding.fix) for each in faults
        )
        key = (*wording, *(each[1:] for each in faults), *remarks)
        alike.setdefault(key, Trouble([], verdict.state, faults, remarks)).hosts.append(host)
    return list(alike.values())


def _remarks(verdict: HostVerdict) -> list[str]:
    if verdict.report is None:
        return []
    ceiling = [str(verdict.report.ceiling)] if verdict.report.ceiling and verdict.faults else []
    unseen = blind_spot_lines(Outcome((), (), blind_spots=verdict.report.blind_spots))
    return ceiling + [f"Not seen: {line}" for line in unseen]


def progress_line(comparison: Comparison) -> str | None:
    if comparison.changes is None:
        return None
    counts = {}
    for course in COURSES:
        counts[course] = sum(len(hosts) for _, hosts in by_fault(comparison, course))
    unchecked = f", {counts['unchecked']} not checked again" if counts["unchecked"] else ""
    return (
        f"Faults since before: {counts['fixed']} fixed, {counts['remains']} remaining, {counts['new']} new{unchecked}."
    )


def by_fault(comparison: Comparison, course: Course) -> Iterable[tuple[str, list[str]]]:
    """List each fault with this outcome as one line, with its hosts."""
    of_host: dict[str, list[Finding]] = {}
    for change in comparison.changes or ():
        if change.course == course:
            of_host.setdefault(change.host, []).append(change.fault)
    lines: dict[str, list[str]] = {}
    for host, faults in of_host.items():
        for fault in fold_findings(faults):
            lines.setdefault(f"{fault.rule}, {fault.summary}", []).append(host)
    return lines.items()
