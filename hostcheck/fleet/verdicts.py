"""Each host's verdict, and the faults behind it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.rules.finding import SEVERITIES, Finding, refs_named
from hostcheck.rules.views.fleet.drift import FieldTallies, FieldTally, Value, parts, spelled
from hostcheck.rules.views.fleet.drift_fields import FIELDS
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport

State = Literal["fail", "warn", "partial", "missing", "pass"]
STATES: tuple[State, ...] = ("fail", "warn", "partial", "missing", "pass")  # in the order that they are shown


class HostVerdict(NamedTuple):
    state: State
    faults: Sequence[Finding] = ()  # its own alarms and the fleet's about it, the gravest first
    repeats: Sequence[tuple[str, Finding]] = ()  # drift that only repeats one of them, with that one's rule
    report: HostReport | None = None


def judge_hosts(
    fleet: Fleet, own: Mapping[str, Sequence[Finding]], compared: Iterable[Finding], tallies: FieldTallies
) -> dict[str, HostVerdict]:
    """Return each host's verdict by label, the worst first.

    `own` has the hosts' findings, and `compared` the fleet's.
    """
    odd = {
        (report.label, tally.key): (tally, value, report)
        for _, found in tallies.by_kind
        for tally in found
        for value, reports in tally.odd.items()
        for report in reports
    }
    majorities = _Majorities(own, tallies)
    about: dict[str, list[Finding]] = {}
    for finding in compared:
        if not finding.is_alarm:
            continue
        topics = finding.named("topic")
        right = majorities.right_although_odd(finding)
        for label in finding.at_fault("host"):
            if label in right:
                continue
            # A cabling fault's topics are the host's NICs.
            nics = [topic.partition(":")[0] for topic in topics if finding.rule == "rail-miscabled"]
            fault = finding._replace(label="", refs=refs_named(nics) + refs_named(topics, "topic"))
            if finding.scope != "job" and (drift := odd.get((label, topics[0] if topics else ""))):
                fault = _drift_of_host(fault, *drift)
            about.setdefault(label, []).append(fault)
    verdicts = {each.label: _verdict(each, own[each.label], about.get(each.label, ())) for each in fleet.reports}
    verdicts |= dict.fromkeys(fleet.missing, HostVerdict("missing"))
    return dict(sorted(verdicts.items(), key=lambda item: _rank(item[1])))


class _Majorities:
    """Tells where most hosts of a hardware group are the faulty ones. Its indexes keep that linear in the hosts."""

    def __init__(self, own: Mapping[str, Sequence[Finding]], tallies: FieldTallies) -> None:
        self._group_of: dict[str, int] = {}
        self._tallies: dict[tuple[int, str], FieldTally] = {}
        self._alarms: dict[tuple[int, str], list[tuple[str, Finding]]] = {}  # by group, and by rule or topic
        for number, (group, found) in enumerate(tallies.by_kind):
            self._tallies |= {(number, tally.key): tally for tally in found}
            for report in group.reports:
                self._group_of[report.label] = number
                for alarm in filter(lambda finding: finding.is_alarm, own[report.label]):
                    for name in (alarm.rule, *alarm.named("topic")):
                        self._alarms.setdefault((number, name), []).append((report.label, alarm))

    def right_although_odd(self, drift: Finding) -> set[str]:
        """Return the hosts that differ only because most of the others have an alarm about that very fact."""
        topic = next(iter(drift.named("topic")), "")
        right: set[str] = set()
        for group in {self._group_of.get(label, -1) for label in drift.at_fault("host")}:
            if not (tally := self._tallies.get((group, topic))):
                continue
            faulty: set[str] = set()
            for name in FIELDS[topic].repeats if topic in FIELDS else [topic]:
                alarms = self._alarms.get((group, name), ())
                faulty.update(label for label, alarm in alarms if _says_the_same(alarm, drift))
            compared = tally.agreeing + sum(map(len, tally.odd.values()))
            for reports in tally.odd.values():
                labels = {report.label for report in reports}
                if faulty.isdisjoint(labels) and len(faulty) * 2 > compared - len(labels):
                    right |= labels
        return right


def _rank(verdict: HostVerdict) -> tuple[int, ...]:
    critical = sum(fault.severity == "critical" for fault in verdict.faults)
    return STATES.index(verdict.state), -critical, -len(verdict.faults)


def _drift_of_host(finding: Finding, tally: FieldTally, value: Value, report: HostReport) -> Finding:
    """Return one host's part of a drift finding. It names the devices if only some of them differ."""
    odd = sorted(parts(value) - parts(tally.usual or ()))
    names = tuple(name for each in odd for name in report.devices.get(tally.key, {}).get(each, ()))
    others = "the hosts have no majority" if tally.usual is None else f"usual value: {spelled(tally.usual)}"
    what = f"{tally.title} {' and '.join(odd)} ({others})"
    # The hosts' faults are told apart by the field, so its devices are not part of the id.
    own = finding._replace(label=fold(names), what=what, evidence=(), merged_ids=finding.ids)
    return own.with_refs(refs_named(name.partition(":")[0] if name.count(":") == 1 else name for name in names))


def _verdict(report: HostReport, own: Sequence[Finding], compared: Sequence[Finding]) -> HostVerdict:
    alarms = [finding for finding in own if finding.is_alarm]
    faults, repeats = list(alarms), []
    for finding in compared:
        if cause := next((each for each in alarms if _says_the_same(each, finding)), None):
            repeats.append((cause.rule, finding))
        else:
            faults.append(finding)
    faults.sort(key=lambda fault: -SEVERITIES.index(fault.severity))
    if faults:
        return HostVerdict("fail" if faults[0].severity == "critical" else "warn", faults, repeats, report)
    return HostVerdict("partial" if report.blind_spots else "pass", report=report)


def _says_the_same(own: Finding, drift: Finding) -> bool:
    if drift.rule != "fleet-drift" or SEVERITIES.index(drift.severity) > SEVERITIES.index(own.severity):
        return False
    topic = next(iter(drift.named("topic")), "")
    if topic in FIELDS:
        return own.rule in FIELDS[topic].repeats
    return topic in own.named("topic")  # one of NCCL's settings
