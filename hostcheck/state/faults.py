"""The record of faults over time. A fault opens with a finding, and ends when its check passes on the same subject.

The timer and `serve` share one record. Each is a track, and a fault notes what each track last logged about it.
A manual run has no track. It adds only events, because it may be the only run that sees them.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import UNKNOWN_KIND, Finding
from hostcheck.state.moment import Moment
from hostcheck.state.passing import was_judged

HOLD_SECONDS = 3600
SILENCED = "silenced"
_TRACK_TIMEOUT = 600  # seconds after which a track that no longer finds a fault cannot keep it open
_MOST_ENDED = 100


class Fault(NamedTuple):
    """One finding, from the first check that gave it until its end."""

    finding: Finding  # at its worst
    start: Moment
    seen: Moment  # the last check that found it
    logged: Mapping[str, str] = {}  # by track, the severity that it last logged, or SILENCED
    end: float | None = None  # Unix time

    @property
    def is_event(self) -> bool:
        """True if the fault is reported for an hour after it was last found."""
        rule = all_rules().get(self.finding.rule)
        return rule is not None and rule.is_event and self.finding.is_alarm

    def is_held(self, now: Moment) -> bool:
        return self.is_event and self.seen.age_at(now) < HOLD_SECONDS

    def ended_at(self, now: Moment) -> "Fault":
        """An event ended when it was last found. Any other fault ends now."""
        return self._replace(end=self.seen.time if self.is_event else now.time)

    def logged_as(self, track: str | None, level: str | None) -> "Fault":
        others = {name: value for name, value in self.logged.items() if name != track}
        return self._replace(logged=others | {track: level} if level and track else others)


class Change(NamedTuple):
    """What the journal and the Kubernetes events tell."""

    kind: Literal["appeared", "changed", "silenced", "cleared"]
    finding: Finding
    was_alarm: bool = False


class Record(NamedTuple):
    """A host's faults. Notes are in it too, so that each is logged once."""

    open: Mapping[str, Fault] = {}  # by `key_of` their finding
    ended: tuple[Fault, ...] = ()  # oldest first

    def held(self, now: Moment) -> list[Finding]:
        """Return the findings of recent events, with their times."""
        return [
            fault.finding._replace(first_seen=fault.start.time, last_seen=fault.seen.time)
            for fault in self.open.values()
            if fault.is_held(now)
        ]

    def after(self, outcome: Outcome, track: str | None, now: Moment) -> "Record":
        """Return the record with one more check in it."""
        found = {key_of(finding): finding for finding in outcome.with_silenced}
        silenced = {key_of(finding) for finding, _ in outcome.silenced}
        faults: dict[str, Fault] = {}
        ended = [fault.logged_as(track, None) for fault in self.ended]
        for fault in self.open.values():
            fault = _identified(fault, found)._replace(
                start=fault.start.in_boot_of(now), seen=fault.seen.in_boot_of(now)
            )
            key = key_of(fault.finding)
            if key in found:
                is_over = fault.is_event and not fault.is_held(now)  # This is a new event of the same kind.
            elif is_gone(fault, outcome, now):
                fault = fault.logged_as(track, None)
                is_over = fault.is_event or not fault.logged or fault.seen.age_at(now) > _TRACK_TIMEOUT
                is_over = is_over and (fault.is_event or track is not None)
            else:
                is_over = False
            if is_over:
                ended.append(fault.logged_as(track, None).ended_at(now))
            else:
                faults[key] = fault
        for key, finding in found.items():
            fault = faults.get(key) or Fault(finding, now, now)
            if track is None and not fault.is_event:
                continue
            if finding.last_seen is None:
                worst = fault.finding if fault.finding.weight > finding.weight else finding._replace(first_seen=None)
                fault = fault._replace(finding=worst, seen=now)
            faults[key] = fault.logged_as(track, SILENCED if key in silenced else finding.severity)
        return Record(faults, tuple(fault for fault in ended if fault.logged)[-_MOST_ENDED:])

    def ending(self, is_chosen: Callable[[Finding], bool], now: Moment) -> "Record":
        """Return the record with the chosen faults ended, as `ack` does."""
        chosen = {key: fault.ended_at(now) for key, fault in self.open.items() if is_chosen(fault.finding)}
        remaining = {key: fault for key, fault in self.open.items() if key not in chosen}
        return self._replace(open=remaining, ended=(*self.ended, *chosen.values()))

    def changes_until(self, after: "Record", outcome: Outcome, track: str) -> Iterator[Change]:
        """Yield what a track has to log about the check that gave `outcome` and led to the record `after`."""
        found = {key_of(finding): finding for finding in outcome.with_silenced}
        old, new = self._logged_by(track, found), after._logged_by(track, found)
        for name, (finding, level) in new.items():
            before = old[name][1] if name in old else SILENCED
            if level != before:
                is_new = before == SILENCED
                kind: Literal["appeared", "changed"] = "appeared" if is_new else "changed"
                yield Change("silenced" if level == SILENCED else kind, finding, not is_new and before != "info")
        for name, (finding, level) in old.items():
            if name not in new and level != SILENCED:
                yield Change("cleared", finding, finding.is_alarm)

    def _logged_by(self, track: str, found: Mapping[str, Finding]) -> dict[str, tuple[Finding, str]]:
        """Return each finding and its logged level by id. An alarm takes the place of a note with the same id."""
        logged: dict[str, tuple[Finding, str]] = {}
        for fault in sorted((*self.ended, *self.open.values()), key=lambda fault: fault.finding.is_alarm):
            if track in fault.logged:
                finding = _identified(fault, found).finding
                logged[finding.id] = found.get(key_of(finding), finding), fault.logged[track]
        return logged


def key_of(finding: Finding) -> str:
    """A note and an alarm with one id are two entries, so that a note never takes an alarm's place."""
    return finding.id if finding.is_alarm else f"{finding.id} (note)"


def is_gone(fault: Fault, outcome: Outcome, now: Moment) -> bool:
    """Return whether this check looked for the fault and did not find it."""
    finding = fault.finding
    if fault.is_held(now) or any(
        finding.is_same_fault(other) for other in outcome.findings if _is_like(other, finding)
    ):
        return False
    return finding.rule not in all_rules() or was_judged(finding.rule, finding.subjects, outcome)


def _is_like(one: Finding, other: Finding) -> bool:
    return one.rule == other.rule and one.is_alarm == other.is_alarm


def _identified(fault: Fault, found: Mapping[str, Finding]) -> Fault:
    """A finding from format 1 has no id. It takes that of the first finding with its rule and subjects."""
    if fault.finding.kind == UNKNOWN_KIND:
        for other in found.values():
            if _is_like(other, fault.finding) and other.is_same_fault(fault.finding):
                named = fault.finding._replace(kind=other.kind, refs=other.refs, merged_ids=other.merged_ids)
                return fault._replace(finding=named)
    return fault
