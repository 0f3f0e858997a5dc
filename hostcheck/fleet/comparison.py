"""Runs the fleet's rules, and counts what the hosts found themselves."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.fleet.progress import Change, changes_since
from hostcheck.fleet.verdicts import HostVerdict, State, judge_hosts
from hostcheck.rules.catalogue import all_rules, rules_of
from hostcheck.rules.engine import CheckResult, Outcome, evaluate
from hostcheck.rules.finding import SEVERITIES, BlindSpot, Finding, Ref, Severity, refs_named
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy, Silence
from hostcheck.rules.views.fleet.drift import FieldTallies
from hostcheck.rules.views.fleet.expectations import shortfalls
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport, host_list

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
    verdicts: Mapping[str, HostVerdict]  # by label, the worst first
    changes: Sequence[Change] | None = None  # since the reports of --before

    def hosts(self, state: State) -> list[str]:
        return [label for label, verdict in self.verdicts.items() if verdict.state == state]

    def since(self, before: "Comparison") -> "Comparison":
        return self._replace(changes=changes_since(before.verdicts, self.verdicts, self.outcome))

    @property
    def overall(self) -> Outcome:
        """The fleet's outcome with the hosts' own alarms: a rack of equally broken hosts is not well."""
        alarms = [
            Finding(
                count.severity,
                host_list(count.hosts),
                f"{count.rule} on {len(count.hosts)} of {len(self.fleet.reports)} hosts",
                tuple(Ref("host", label, affected=True) for label in count.hosts),
                (count.example,),
                "Each host's own report has the evidence and the fix.",
                scope=rule.scope if (rule := all_rules().get(count.rule)) else "node",
                rule=count.rule,
                kind=f"{count.severity}-on-hosts",
            )
            for count in self.own_findings
            if count.severity != "info"
        ]
        findings = sorted((*self.outcome.findings, *alarms), key=lambda each: -SEVERITIES.index(each.severity))
        partial = [report.label for report in self.fleet.reports if report.blind_spots]
        unseen = [BlindSpot(f"parts of {host_list(partial)}", "gather their reports as root")] if partial else []
        unseen += [BlindSpot("the files that were not read", "gather them again")] if self.fleet.unreadable else []
        return self.outcome._replace(findings=tuple(findings), blind_spots=tuple(unseen))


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
    today = day_of(time)
    # A silence holds for a host, and one finding here is about many: so the engine is not told of them.
    views = Views(fleet, policy._replace(silences=()))
    outcome = _silence(evaluate(rules_of("compare"), "compare", views), fleet, policy, today)
    own: dict[str, list[Finding]] = {}
    skipped: dict[str, list[str]] = {}
    for report in fleet.reports:
        own[report.label] = [each for each, silence in judged_again(report, policy, today) if not silence]
        for rule in report.skipped:
            skipped.setdefault(rule, []).append(report.label)
    verdicts = judge_hosts(fleet, own, outcome.findings, views[FieldTallies])
    return Comparison(fleet, outcome, views, _count(own), skipped, time, verdicts)


def day_of(time: float | None) -> datetime.date | None:
    return datetime.datetime.fromtimestamp(time, datetime.timezone.utc).date() if time else None


def judged_again(
    report: HostReport, policy: Policy, today: datetime.date | None
) -> Iterator[tuple[Finding, Silence | None]]:
    """A host's findings under this config: with its [expect], its severities and its silences."""
    for finding in (*report.findings, *shortfalls(report, policy)):
        if finding.is_alarm:
            finding = finding._replace(severity=policy.severities.get(finding.rule, finding.severity))
        yield finding, policy.silence_for(finding, report.name, today)


def _silence(outcome: Outcome, fleet: Fleet, policy: Policy, today: datetime.date | None) -> Outcome:
    names = {report.label: report.name for report in fleet.reports}

    def split(finding: Finding) -> Iterator[tuple[Finding, Silence | None]]:
        topics = refs_named(finding.named("topic"), "topic")
        groups: dict[Silence | None, list[str]] = {}
        for label in finding.named("host"):
            name = names.get(label, label)
            silence = policy.silence_for(finding._replace(refs=(Ref("host", name), *topics)), name, today)
            groups.setdefault(silence, []).append(label)
        for silence, labels in groups.items():
            part = finding._replace(label=host_list(labels), merged_labels=(), refs=())
            refs = []
            for label in labels:  # Machines that share a name have labels of their own.
                refs += [Ref("host", names.get(label, label), affected=True), Ref("host", label)]
            yield part.with_refs((*refs, *topics)), silence

    parts = [part for finding in outcome.findings for part in split(finding)]
    standing = tuple(finding for finding, silence in parts if not silence)
    failed = {finding.rule for finding in standing if finding.is_alarm}

    def result(check: CheckResult) -> CheckResult:
        is_lifted = check.result == "fail" and check.rule not in failed
        return check._replace(result="skipped" if check.unchecked else "pass") if is_lifted else check

    silenced = tuple((finding, silence) for finding, silence in parts if silence)
    return Outcome(standing, tuple(map(result, outcome.checks)), silenced)


def _count(own: Mapping[str, Sequence[Finding]]) -> list[RuleCount]:
    counts: dict[tuple[str, Severity], RuleCount] = {}
    for label, findings in own.items():
        for finding in findings:
            if (key := (finding.rule, finding.severity)) not in counts:
                counts[key] = RuleCount(*key, [], f"{label}: {finding.summary}")
            if counts[key].hosts[-1:] != [label]:
                counts[key].hosts.append(label)
    return sorted(counts.values(), key=lambda count: (-SEVERITIES.index(count.severity), -len(count.hosts), count.rule))
