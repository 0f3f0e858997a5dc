"""Runs the fleet's rules, and counts what the hosts found themselves."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.fleet.doubts import newest_time, with_doubts
from hostcheck.fleet.progress import FindingChange, changes_since
from hostcheck.fleet.verdicts import HostVerdict, State, judge_hosts
from hostcheck.rules.catalogue import all_rules, rules_of
from hostcheck.rules.engine import CheckResult, Outcome, apply_policy, evaluate
from hostcheck.rules.finding import SEVERITIES, BlindSpot, Finding, Ref, Severity
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy, Silence
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.causes import RootCause, find_causes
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
    causes: Sequence[RootCause]  # the gravest first
    changes: Sequence[FindingChange] | None = None  # since the reports of --before

    def hosts(self, state: State) -> list[str]:
        return [label for label, verdict in self.verdicts.items() if verdict.state == state]

    def sources(self) -> list[str]:
        """Return the hosts that have a fault of their own."""
        return list(dict.fromkeys(cause.host for cause in self.causes if cause.host))

    def to_drain(self) -> list[str]:
        """Return the hosts whose own faults take a node out of service, by the same policy as the schedulers' hooks."""
        drains_for = self.views[Policy].drains_for
        own = (cause for cause in self.causes if any(map(drains_for, (*cause.findings, *cause.echoes))))
        return list(dict.fromkeys(cause.host for cause in own if cause.host))

    def since(self, before: "Comparison") -> "Comparison":
        return self._replace(changes=changes_since(before.verdicts, self.verdicts, self.outcome))

    @property
    def overall(self) -> Outcome:
        """The fleet's outcome together with the hosts' own alarms, so that a rack of equally broken hosts fails."""
        alarms = []
        for count in self.own_findings:
            if count.severity == "info":
                continue
            rule = all_rules().get(count.rule)
            alarm = Finding(
                count.severity,
                host_list(count.hosts),
                f"{count.rule} on {len(count.hosts)} of {len(self.fleet.reports)} hosts",
                tuple(Ref("host", label, affected=True) for label in count.hosts),
                (count.example,),
                "Each host's own report has the evidence and the fix.",
                scope=rule.scope if rule else "node",
                rule=count.rule,
                kind=f"{count.severity}-on-hosts",
            )
            alarms.append(alarm)
        findings = sorted((*self.outcome.findings, *alarms), key=lambda each: -SEVERITIES.index(each.severity))
        partial = [report.label for report in self.fleet.reports if report.blind_spots]
        unseen = [BlindSpot(f"parts of {host_list(partial)}", "gather their reports again, as root")] if partial else []
        if self.fleet.unreadable:
            unseen.append(BlindSpot("the files that were not read", "gather them again"))
        # Whether anything was checked depends on the hosts' own checks: one host alone cannot be compared.
        checked = CheckResult(NAME, "skipped" if all(report.is_unchecked for report in self.fleet.reports) else "pass")
        return self.outcome._replace(findings=tuple(findings), blind_spots=tuple(unseen), checks=(checked,))


def absentees(expected: Iterable[str], reports: Sequence[HostReport]) -> list[str]:
    """Return the expected hosts that have no report. A name with and without its domain is the same host."""
    names = {report.name.lower() for report in reports}
    short = {name.partition(".")[0] for name in names}
    return [
        each
        for each in expected
        if each.lower() not in names and each.lower() not in short and each.lower().partition(".")[0] not in names
    ]


def compare_fleet(fleet: Fleet, policy: Policy) -> Comparison:
    fleet, time = with_doubts(fleet), newest_time(fleet.reports)
    today = day_of(time)
    # A silence holds for one host, and a finding here is about many, so the policy is applied host by host.
    views = Views(fleet, policy._replace(silences=(), severities={}))
    outcome = _judged_by_host(evaluate(rules_of("compare"), "compare", views), fleet, policy, today)
    own = {report.label: judged_again(report, Outcome(report.findings, ()), policy, today) for report in fleet.reports}
    findings = {label: judged.findings for label, judged in own.items()}
    skipped: dict[str, list[str]] = {}
    for report in fleet.reports:
        for rule in report.skipped:
            skipped.setdefault(rule, []).append(report.label)
    verdicts = judge_hosts(fleet, findings, outcome.findings, views[FieldTallies])
    causes = find_causes(fleet, {label: verdict.faults for label, verdict in verdicts.items()}, views[LeafGroups])
    return Comparison(fleet, outcome, views, _count(findings), skipped, time, verdicts, causes)


def day_of(time: float | None) -> datetime.date | None:
    return datetime.datetime.fromtimestamp(time, datetime.timezone.utc).date() if time else None


def judged_again(report: HostReport, stored: Outcome, policy: Policy, today: datetime.date | None) -> Outcome:
    """Return a host's stored outcome under this config, with its [expect], its severities and its silences."""
    findings = (*stored.findings, *shortfalls(report, policy))
    return apply_policy(stored._replace(findings=findings), policy, report.name, today)


def _judged_by_host(outcome: Outcome, fleet: Fleet, policy: Policy, today: datetime.date | None) -> Outcome:
    """Split each finding into its silenced hosts and the rest."""
    names = {report.label: report.name for report in fleet.reports}
    standing, silenced = [], []
    for finding in outcome.findings:
        others = tuple(ref for ref in finding.refs if ref.type != "host")
        groups: dict[tuple[Severity, Silence | None], list[str]] = {}
        for label in finding.named("host"):
            name = names.get(label, label)
            alone = Outcome((finding._replace(refs=(Ref("host", name), *others)),), ())
            judged = apply_policy(alone, policy, name, today)
            graded, silence = judged.silenced[0] if judged.silenced else (judged.findings[0], None)
            groups.setdefault((graded.severity, silence), []).append(label)
        for (severity, silence), labels in groups.items():
            hosts = []
            for label in labels:  # Machines that share a name have labels of their own.
                hosts += [Ref("host", names.get(label, label), affected=True), Ref("host", label)]
            part = finding._replace(severity=severity, label=host_list(labels), merged_labels=(), refs=())
            part = part.with_refs((*hosts, *others))
            if silence:
                silenced.append((part, silence))
            else:
                standing.append(part)
    standing.sort(key=lambda finding: -SEVERITIES.index(finding.severity))
    return outcome._replace(silenced=tuple(silenced)).with_findings(standing)


def _count(own: Mapping[str, Sequence[Finding]]) -> list[RuleCount]:
    counts: dict[tuple[str, Severity], RuleCount] = {}
    for label, findings in own.items():
        for finding in findings:
            if (key := (finding.rule, finding.severity)) not in counts:
                counts[key] = RuleCount(*key, [], f"{label}: {finding.summary}")
            if counts[key].hosts[-1:] != [label]:
                counts[key].hosts.append(label)
    return sorted(counts.values(), key=lambda count: (-SEVERITIES.index(count.severity), -len(count.hosts), count.rule))
