"""Runs the fleet's rules, and counts what the hosts found themselves."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.rules.catalogue import all_rules, rules_of
from hostcheck.rules.engine import CheckResult, Outcome, evaluate
from hostcheck.rules.finding import SEVERITIES, Finding, Severity
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy, Silence
from hostcheck.rules.views.fleet.hosts import TOPIC, Fleet, HostReport, host_list

NAME = "fleet"


class RuleCount(NamedTuple):
    """The hosts on which one rule gave findings of one severity."""

    rule: str
    severity: Severity
    hosts: list[str]
    example: str


class Comparison(NamedTuple):
    fleet: Fleet
    outcome: Outcome
    views: Views
    own_findings: list[RuleCount]  # the gravest first, then the commonest
    own_skipped: Mapping[str, list[str]]  # by rule, the hosts that could not check it in full
    time: float | None  # of the newest report

    @property
    def overall(self) -> Outcome:
        """The fleet's outcome with the hosts' own alarms: a rack of equally broken hosts is not well."""
        alarms = [
            Finding(
                count.severity,
                host_list(count.hosts),
                f"{count.rule} on {len(count.hosts)} of {len(self.fleet.reports)} hosts",
                tuple(count.hosts),
                (count.example,),
                "Each host's own report has the evidence and the fix.",
                scope=rule.scope if (rule := all_rules().get(count.rule)) else "node",
                rule=count.rule,
            )
            for count in self.own_findings
            if count.severity != "info"
        ]
        findings = sorted((*self.outcome.findings, *alarms), key=lambda each: -SEVERITIES.index(each.severity))
        return self.outcome._replace(findings=tuple(findings))

    def severities(self) -> dict[str, dict[str, Severity]]:
        """By host and rule, the gravest finding: its own, or the fleet's about it."""
        found: dict[str, dict[str, Severity]] = {report.label: {} for report in self.fleet.reports}
        found |= {name: {} for name in self.fleet.missing}
        marks = [(each.rule, each.severity, each.subjects) for each in self.outcome.findings]
        marks += [(each.rule, each.severity, tuple(each.hosts)) for each in self.own_findings]
        for rule, severity, hosts in sorted(marks, key=lambda mark: SEVERITIES.index(mark[1])):
            for host in filter(found.__contains__, hosts):
                found[host][rule] = severity
        return found


def absentees(expected: Iterable[str], reports: Sequence[HostReport]) -> list[str]:
    """A name with a domain and the same name without one are one host."""
    names = {report.name.lower() for report in reports}
    short = {name.partition(".")[0] for name in names}
    return [
        each
        for each in expected
        if each.lower() not in names and each.lower() not in short and each.lower().partition(".")[0] not in names
    ]


def compare_fleet(fleet: Fleet, policy: Policy) -> Comparison:
    time = max((report.time for report in fleet.reports if report.time), default=None)
    today = datetime.datetime.fromtimestamp(time, datetime.timezone.utc).date() if time else None
    # A silence holds for a host, and one finding here is about many: so the engine is not told of them.
    views = Views(fleet, policy._replace(silences=()))
    outcome = _silence(evaluate(rules_of("compare"), "compare", views), fleet, policy, today)
    skipped: dict[str, list[str]] = {}
    for report in fleet.reports:
        for rule in report.skipped:
            skipped.setdefault(rule, []).append(report.label)
    return Comparison(fleet, outcome, views, _count(fleet, policy, today), skipped, time)


def _silence(outcome: Outcome, fleet: Fleet, policy: Policy, today: datetime.date | None) -> Outcome:
    names = {report.label: report.name for report in fleet.reports}

    def split(finding: Finding) -> Iterator[tuple[Finding, Silence | None]]:
        topics = [each.removeprefix(TOPIC) for each in finding.subjects if each.startswith(TOPIC)]
        groups: dict[Silence | None, list[str]] = {}
        for label in (each for each in finding.subjects if not each.startswith(TOPIC)):
            name = names.get(label, label)
            silence = policy.silence_for(finding._replace(subjects=(name, *topics)), name, today)
            groups.setdefault(silence, []).append(label)
        for silence, labels in groups.items():
            subjects = tuple(dict.fromkeys(each for label in labels for each in (names.get(label, label), label)))
            yield finding._replace(label=host_list(labels), subjects=subjects), silence

    parts = [part for finding in outcome.findings for part in split(finding)]
    standing = tuple(finding for finding, silence in parts if not silence)
    failed = {finding.rule for finding in standing if finding.is_alarm}

    def result(check: CheckResult) -> CheckResult:
        is_lifted = check.result == "fail" and check.rule not in failed
        return check._replace(result="skipped" if check.unchecked else "pass") if is_lifted else check

    silenced = tuple((finding, silence) for finding, silence in parts if silence)
    return Outcome(standing, tuple(map(result, outcome.checks)), silenced)


def _count(fleet: Fleet, policy: Policy, today: datetime.date | None) -> list[RuleCount]:
    counts: dict[tuple[str, Severity], RuleCount] = {}
    for report in fleet.reports:
        for finding in report.findings:
            if not policy.silence_for(finding, report.name, today):
                severity = policy.severities.get(finding.rule, finding.severity) if finding.is_alarm else "info"
                if (key := (finding.rule, severity)) not in counts:
                    counts[key] = RuleCount(*key, [], f"{report.label}: {finding.summary}")
                if counts[key].hosts[-1:] != [report.label]:
                    counts[key].hosts.append(report.label)
    return sorted(counts.values(), key=lambda count: (-SEVERITIES.index(count.severity), -len(count.hosts), count.rule))
