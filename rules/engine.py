"""Runs rules: per subject, with unknown inputs unchecked, and one finding per cause."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from hostcheck.collectors.fact import Cause, Unseen, bug_in
from hostcheck.rules.catalogue import Check, Command, NotApplicable, Rule
from hostcheck.rules.finding import HOST, SEVERITIES, BlindSpot, Finding, Subject, Unchecked, unchecked
from hostcheck.rules.inputs import Views, argument_types, is_subject
from hostcheck.rules.policy import Policy, Silence
from hostcheck.rules.steps import Step

_ONCE = "seen once; it becomes an alarm if the next check sees it too"


class CheckResult(NamedTuple):
    rule: str
    result: Literal["fail", "skipped", "pass", "not-applicable"]
    unchecked: tuple[Unchecked, ...] = ()
    explained_by: str | None = None

    @property
    def blind(self) -> tuple[Unchecked, ...]:
        """The gaps that could hide a finding. On a Kubernetes node, NCCL's own gap is permanent and hides none."""
        return tuple(gap for gap in self.unchecked if gap.cause is not Cause.ON_A_NODE)


class Outcome(NamedTuple):
    findings: tuple[Finding, ...]  # the gravest first
    checks: tuple[CheckResult, ...]
    silenced: tuple[tuple[Finding, Silence], ...] = ()
    suspected: tuple[str, ...] = ()  # the ids of the findings that take two checks, confirmed or not
    unconfirmed: tuple[Finding, ...] = ()  # those of them that this check is the first to see, as they would be
    blind_spots: tuple[BlindSpot, ...] = ()

    def with_findings(self, findings: Sequence[Finding]) -> "Outcome":
        """Return the outcome with these findings. A check fails exactly if one of them is an alarm of its rule."""
        failed = {finding.rule for finding in findings if finding.is_alarm}

        def result(check: CheckResult) -> CheckResult:
            if check.rule in failed:
                return CheckResult(check.rule, "fail", check.unchecked)
            return check._replace(result="skipped" if check.unchecked else "pass") if check.result == "fail" else check

        return self._replace(findings=tuple(findings), checks=tuple(map(result, self.checks)))

    @property
    def with_silenced(self) -> tuple[Finding, ...]:
        """All the findings, whether or not the config silences them."""
        return (*self.findings, *(finding for finding, _ in self.silenced))

    @property
    def coverage(self) -> Literal["full", "partial", "none"]:
        results = {check.result for check in self.checks}
        if "skipped" in results and results.isdisjoint(("pass", "fail")):
            return "none"
        return "partial" if self.blind_spots else "full"

    @property
    def is_unknown(self) -> bool:
        """Whether nothing could be checked, and no alarm is held from an earlier run."""
        return self.coverage == "none" and not self.status

    @property
    def status(self) -> int:
        """0 with no alarm, 1 with a warning, 2 with a critical finding."""
        return max((SEVERITIES.index(finding.severity) for finding in self.findings), default=0)


def evaluate(
    rules: Sequence[Rule],
    command: Command | tuple[Command, ...],
    views: Views,
    *,
    hostname: str = "",
    today: date | None = None,
    held: Iterable[Finding] = (),
    suspected: Mapping[str, float] | None = None,
) -> Outcome:
    """`views` must hold a Policy. `held` are findings of earlier runs that still stand.

    An unattended run gives `suspected`: by id, for how many seconds earlier runs have found a finding without a break.
    """
    policy = views[Policy]
    findings: list[Finding] = []
    gaps: dict[str, list[Unchecked]] = {rule.id: [] for rule in rules}
    applied = set()
    for rule in rules:
        for answer in _run_rule(rule, (command,) if isinstance(command, str) else command, views):
            applied.add(rule.id)
            if isinstance(answer, Unchecked):
                gaps[rule.id].append(answer)
            elif answer:
                findings.append(answer._replace(rule=rule.id, scope=answer.scope or rule.scope))
    findings = _merge_equal(_merge_repeated(findings))
    doubted = [finding for finding in findings if finding.is_alarm and finding.confirm_after is not None]
    unconfirmed = [] if suspected is None else [each for each in doubted if _is_new(each, suspected)]
    for finding in unconfirmed:
        findings[findings.index(finding)] = finding._replace(severity="info", evidence=(*finding.evidence, _ONCE))
        gaps[finding.rule].append(Unchecked(finding.subjects, finding.summary, _ONCE))
    findings = _with_held(findings, [finding for finding in held if finding.rule in gaps])
    findings, explained = _drop_explained(findings, {rule.id: rule for rule in rules})

    def result(rule_id: str) -> CheckResult:
        if missed := tuple(dict.fromkeys(gaps[rule_id])):
            return CheckResult(rule_id, "skipped", missed)
        passed = rule_id in applied and rule_id not in explained
        return CheckResult(rule_id, "pass" if passed else "not-applicable", (), explained.get(rule_id))

    suspects = tuple(finding.id for finding in doubted)
    outcome = Outcome(tuple(findings), tuple(map(result, gaps)), (), suspects, tuple(unconfirmed))
    return apply_policy(outcome, policy, hostname, today)


def apply_policy(outcome: Outcome, policy: Policy, hostname: str, today: date | None) -> Outcome:
    """Apply the config's severities and silences, sort the findings, and fail the checks that still have an alarm."""
    findings = [
        finding._replace(severity=policy.severities[finding.rule])
        if finding.is_alarm and finding.rule in policy.severities
        else finding
        for finding in outcome.findings
    ]
    findings.sort(key=lambda finding: -SEVERITIES.index(finding.severity))
    standing, silenced = [], list(outcome.silenced)
    for finding in findings:
        if silence := policy.silence_for(finding, hostname, today):
            silenced.append((finding, silence))
        else:
            standing.append(finding)
    return outcome._replace(silenced=tuple(silenced)).with_findings(standing)


def _is_new(finding: Finding, suspected: Mapping[str, float]) -> bool:
    return suspected.get(finding.id, -1) < (finding.confirm_after or 0)


def _run_rule(rule: Rule, chosen: Sequence[Command], views: Views) -> Iterator[Finding | Unchecked | None]:
    """Yield every finding and gap, and a None for each subject that was fully checked."""
    for check, commands in rule.checks:
        if any(command in commands for command in chosen):
            yield from views.once(check, partial(_answers, rule.id, check))


def _answers(rule_id: str, check: Check, views: Views) -> list[Finding | Unchecked | None]:
    return list(_guarded(rule_id, HOST, _run_check(rule_id, check, views)))


def _run_check(rule_id: str, check: Check, views: Views) -> Iterator[Finding | Unchecked | None]:
    kinds = argument_types(check)
    if not is_subject(kinds[0]):
        yield from _judge(check, [], lambda: [views[kind] for kind in kinds])
        return
    others: Callable[[], list[Any]] = cache(lambda: [views[kind] for kind in kinds[1:]])
    for subject in views.each(kinds[0]):
        if isinstance(subject, Unchecked):
            yield subject
        else:
            yield from _guarded(rule_id, subject, _judge(check, [subject], others))


def _judge(check: Check, given: list[Any], others: Callable[[], list[Any]]) -> Iterator[Finding | Unchecked | None]:
    yield from check(*given, *others())
    yield None


def _guarded(
    rule_id: str, subject: Subject, answers: Iterator[Finding | Unchecked | None]
) -> Iterator[Finding | Unchecked | None]:
    try:
        yield from answers
    except NotApplicable:
        return
    except Unseen as unseen:
        yield unchecked(subject, unseen)
    except Exception as error:  # One broken rule must not cost the report.
        yield unchecked(subject, bug_in(f"the rule {rule_id}", error))


def _merge_repeated(findings: list[Finding]) -> list[Finding]:
    """Make one finding of a fault that was found several times, as on each port of a NIC, with all its evidence."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        first = merged.setdefault(key := (finding.id, finding.severity, finding.summary, finding.fix), finding)
        if first is not finding:
            merged[key] = first.with_refs(finding.refs)._replace(
                evidence=tuple(dict.fromkeys(first.evidence + finding.evidence)),
                steps=tuple(dict.fromkeys(first.steps + finding.steps)),
            )
    return list(merged.values())


def _merge_equal(findings: list[Finding]) -> list[Finding]:
    """Merge findings with the same fault and evidence, as when a host and its job both show one cause."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        first = merged.setdefault(key := (finding.rule, finding.what, finding.evidence, finding.commands), finding)
        if first is not finding:
            labels = tuple(dict.fromkeys(first.labels + finding.labels))
            merged[key] = first.with_refs(finding.refs)._replace(
                label=", ".join(labels),
                merged_labels=labels,
                merged_ids=tuple(dict.fromkeys(first.ids + finding.ids)),
                steps=tuple(dict.fromkeys(first.steps + finding.steps)),
                severity=max(first.severity, finding.severity, key=SEVERITIES.index),
            )
    return list(merged.values())


def _with_held(findings: list[Finding], held: list[Finding]) -> list[Finding]:
    """Add the held events. An event that was found again keeps the time when it was first seen."""
    findings = list(findings)
    alarms = [position for position, finding in enumerate(findings) if finding.is_alarm]
    for earlier in held:
        position = next((position for position in alarms if findings[position].is_same_fault(earlier)), None)
        if position is None:
            findings.append(earlier)
        else:
            findings[position] = findings[position]._replace(first_seen=earlier.first_seen)
    return findings


def _drop_explained(findings: list[Finding], rules: dict[str, Rule]) -> tuple[list[Finding], dict[str, str]]:
    """Turn each finding that another one explains into a line of that finding's evidence."""
    alarms: dict[str, list[int]] = {}
    for position, finding in enumerate(findings):
        if finding.is_alarm:
            alarms.setdefault(finding.rule, []).append(position)
    kept, explained = dict(enumerate(findings)), {}
    for position, finding in enumerate(findings):
        # A job can have several faults, so only a shared device ties a consequence to its cause.
        devices = set(finding.named("device", "host", "rank"))
        for at in (at for rule_id in rules[finding.rule].explained_by for at in alarms.get(rule_id, ())):
            cause = kept.get(at)
            if cause and (not cause.subjects or not devices.isdisjoint(_reach(cause, finding))):
                if finding.is_alarm:
                    kept[at] = cause._replace(
                        evidence=(*cause.evidence, f"as a result, {finding.summary}"),
                        steps=_with_the_rest(cause, finding),
                    )
                    explained[finding.rule] = cause.rule
                del kept[position]
                break
    return list(kept.values()), explained


def _reach(cause: Finding, consequence: Finding) -> tuple[str, ...]:
    """Return the subjects on which a cause can explain this consequence.

    A critical hardware fault never results from another device: a lost NIC slows its GPU, but causes no Xid.
    """
    is_grave = consequence.severity == "critical" and consequence.scope == "node"
    return (cause.at_fault("device") if is_grave else ()) or cause.subjects


def _with_the_rest(cause: Finding, consequence: Finding) -> tuple[Step, ...]:
    """Return the cause's steps, and the consequence's steps for the settings that those leave unchanged."""
    covered = {(step.stage, step.device) for step in cause.steps if step.is_applied}
    rest = (step for step in consequence.steps if step.is_applied and (step.stage, step.device) not in covered)
    return (*cause.steps, *rest) if covered else cause.steps
