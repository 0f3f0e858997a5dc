"""The record of faults over time. A fault opens with a finding, and ends when its check passes on the same subject.

The timer and `serve` share one record. Each is a track, and a fault notes what each track last logged about it.
A manual run has no track. It adds only events, because it may be the only run that sees them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import SEVERITIES, UNKNOWN_KIND, Finding
from hostcheck.state.check import Check
from hostcheck.state.episodes import MOST_JOBS, Episode, begin_episode
from hostcheck.state.moment import Moment
from hostcheck.state.passing import has_passed, was_judged

HOLD_SECONDS = 3600
SILENCED = "silenced"
_TRACK_TIMEOUT = 600  # seconds after which a track that no longer finds a fault cannot keep it open
RECENT_SECONDS = 7 * 86400
_MOST_ENDED, _MOST_RECENT = 100, 50
_SETTINGS = ("power-limit",)  # These kinds of an event rule end as soon as they are fixed.
_PERMANENT_GPU_FAULTS = ("remap-failed", "unrepairable", "sram", UNKNOWN_KIND)


class Fault(NamedTuple):
    """One finding, from the first check that gave it until its end."""

    finding: Finding  # at its worst; for an event, the worst of the last hour
    start: Moment
    seen: Moment  # the last check that found it
    logged: Mapping[str, str] = {}  # by track, the severity that it last logged, or SILENCED
    end: float | None = None  # Unix time
    episode: Episode | None = None  # A note has none, and neither has an alarm that was always silenced.
    peaked: Moment = Moment()  # the check that gave `finding`
    counted: Moment = Moment()  # the last check that counted as an occurrence
    devices: int = 0  # how many the host has when the faulty one is there

    @property
    def is_event(self) -> bool:
        """True if the fault is reported for an hour after it was last found."""
        rule = all_rules().get(self.finding.rule)
        return rule is not None and rule.is_event and self.finding.is_alarm and self.finding.kind not in _SETTINGS

    @property
    def ends_with_its_boot(self) -> bool:
        """True if the fault was read from the kernel's log or the GPU's driver, which each boot begins anew."""
        return self.finding.rule == "gpu-errors" and self.finding.kind not in _PERMANENT_GPU_FAULTS

    def is_held(self, now: Moment) -> bool:
        return self.is_event and self.seen.age_at(now) < HOLD_SECONDS

    def has_expired(self, now: Moment) -> bool:
        """Return whether the same finding would now be a new fault."""
        if self.ends_with_its_boot:
            return self.seen.in_boot_of(now).uptime < 0
        return self.is_event and not self.is_held(now)

    def in_boot_of(self, now: Moment) -> "Fault":
        start, seen, peaked, counted = (at.in_boot_of(now) for at in (self.start, self.seen, self.peaked, self.counted))
        return self._replace(start=start, seen=seen, peaked=peaked, counted=counted)

    def found_again(self, finding: Finding, check: Check) -> "Fault":
        """Return the fault after a check that has found it."""
        now, fault = check.now, self
        is_peak_old = self.is_event and self.peaked.age_at(now) >= HOLD_SECONDS
        if is_peak_old or finding.weight >= self.finding.weight:
            fault = fault._replace(finding=finding._replace(first_seen=None), peaked=now)
        if fault.episode:
            episode = fault.episode.with_peak(finding).with_jobs(finding.at_fault("job") or check.jobs)
            # `serve` finds one event in several cycles, since their measurements overlap.
            if self.is_event and self.counted != now and (check.measured_from or 0) >= self.counted.uptime:
                episode, fault = episode._replace(occurrences=episode.occurrences + 1), fault._replace(counted=now)
            fault = fault._replace(episode=episode)
        return fault._replace(seen=now, devices=check.census.size + check.census.lacks_device_of(finding))

    def ended_at(self, now: Moment) -> "Fault":
        """Return the fault with its end: an event's last sighting, the reboot for an Xid, and otherwise now."""
        end = self.seen.time if self.is_event else now.time
        if self.ends_with_its_boot and self.has_expired(now):
            end = max(now.time - now.uptime, self.seen.time)
        return self._replace(end=end, episode=self.episode and self.episode.ended_at(end))

    def logged_as(self, track: str | None, level: str | None) -> "Fault":
        others = {name: value for name, value in self.logged.items() if name != track}
        return self._replace(logged=others | {track: level} if level and track else others)


class Change(NamedTuple):
    """A change in a finding, which the journal and the Kubernetes events report."""

    kind: Literal["appeared", "changed", "silenced", "cleared"]
    finding: Finding
    was_alarm: bool = False


class Record(NamedTuple):
    """A host's faults. It holds notes too, so that each note is logged once."""

    open: Mapping[str, Fault] = {}  # by `key_of` their finding
    ended: tuple[Fault, ...] = ()  # those whose end a track has yet to log, oldest first
    recent: Mapping[str, Episode] = {}  # by key, the latest episodes that have ended. The archive has older ones too
    totals: Mapping[str, int] = {}  # by rule, how many episodes have begun
    jobs: Mapping[str, Moment] = {}  # those of the last check, with its moment

    def held(self, now: Moment) -> list[Finding]:
        """Return the findings of recent events, with their times."""
        return [
            fault.finding._replace(first_seen=fault.start.time, last_seen=fault.seen.time)
            for fault in self.open.values()
            if fault.is_held(now)
        ]

    def after(self, check: Check, track: str | None) -> "Record":
        """Return the record with one more check in it."""
        now = check.now
        found = {key_of(finding): finding for finding in check.outcome.with_silenced}
        silenced = {key_of(finding) for finding, _ in check.outcome.silenced}
        faults: dict[str, Fault] = {}
        ended = []
        for fault in self.open.values():
            fault = _identified(fault, found).in_boot_of(now)
            key = key_of(fault.finding)
            if key in found:
                is_over = fault.has_expired(now) and (fault.is_event or track is not None)
            elif is_gone(fault, check):
                fault = fault.logged_as(track, None)
                is_over = fault.is_event or not fault.logged or fault.seen.age_at(now) > _TRACK_TIMEOUT
                is_over = is_over and (fault.is_event or track is not None)
            else:
                is_over = False
            if is_over:
                ended.append(fault.ended_at(now))
            else:
                faults[key] = fault
        totals = Counter(self.totals)
        for key, finding in found.items():
            fault = faults.get(key) or Fault(finding, now, now, counted=now)
            if track is None and not fault.is_event:
                continue
            if finding.is_alarm and not fault.episode and key not in silenced:
                fault = fault._replace(episode=self._new_episode(finding, now))
                totals[finding.rule] += 1
            if finding.last_seen is None:
                fault = fault.found_again(finding, check)
            severity = fault.finding.severity if fault.is_event and finding.last_seen is None else finding.severity
            faults[key] = fault.logged_as(track, SILENCED if key in silenced else severity)
        record = self._with_ended(ended, now)
        unlogged = [fault.logged_as(track, None) for fault in record.ended]
        return record._replace(
            open=faults,
            ended=tuple(fault for fault in unlogged if fault.logged)[-_MOST_ENDED:],
            totals=dict(totals),
            jobs=dict.fromkeys(check.jobs[:MOST_JOBS], now),
        )

    def _new_episode(self, finding: Finding, now: Moment) -> Episode:
        """Begin an episode.

        It includes the jobs of the previous check, because a fault often ends its job before a check finds it.
        """
        just_before = [job for job, seen in self.jobs.items() if seen.age_at(now) <= _TRACK_TIMEOUT]
        episode = begin_episode(finding, now.time).with_jobs(() if finding.at_fault("job") else just_before)
        taken = {earlier.key for earlier in self.episodes(now)}
        while episode.key in taken:  # The wall clock was set back, or an earlier episode began in the same second.
            episode = episode._replace(start=episode.start + 1)
        return episode

    def _with_ended(self, faults: Iterable[Fault], now: Moment) -> "Record":
        recent = {key: each for key, each in self.recent.items() if now.time - (each.end or 0) < RECENT_SECONDS}
        ended = list(self.ended)
        for fault in faults:
            ended.append(fault._replace(episode=None))
            if fault.episode:
                recent[fault.episode.key] = fault.episode
        # Any user can cause episodes of jobs, so those are the first to make room.
        kept = sorted(recent.values(), key=lambda episode: (episode.scope != "job", episode.end))[-_MOST_RECENT:]
        return self._replace(ended=tuple(ended), recent={episode.key: episode for episode in kept})

    def ending(self, is_chosen: Callable[[Finding], bool], now: Moment) -> "Record":
        """Return the record with the chosen faults ended, as `ack` does."""
        chosen = {key: fault.ended_at(now) for key, fault in self.open.items() if is_chosen(fault.finding)}
        remaining = {key: fault for key, fault in self.open.items() if key not in chosen}
        return self._with_ended(chosen.values(), now)._replace(open=remaining)

    def episodes(self, now: Moment) -> list[Episode]:
        """Return the recent episodes and the open ones."""
        faults = (fault.ended_at(now) if fault.has_expired(now) else fault for fault in self.open.values())
        return [*self.recent.values(), *(fault.episode for fault in faults if fault.episode)]

    def episodes_so_far(self) -> list[Episode]:
        """Return the episodes for the archive. There an open one ends at its last check, in case the state is lost."""
        standing = [fault.episode.ended_at(fault.seen.time) for fault in self.open.values() if fault.episode]
        return [*self.recent.values(), *standing]

    def at_peak(self, outcome: Outcome) -> Outcome:
        """Return the outcome with each event at its worst of the last hour. `after` must have been given it."""
        findings = []
        for finding in outcome.findings:
            fault = self.open.get(key_of(finding))
            if fault and fault.is_event and finding.last_seen is None and fault.finding.weight > finding.weight:
                evidence = (*fault.finding.evidence, f"that was its peak. At the latest check, {finding.what}")
                finding = fault.finding._replace(first_seen=finding.first_seen, evidence=evidence)
            findings.append(finding)
        return outcome.with_findings(sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)))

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
    """Return a finding's key in the record.

    A note and an alarm with one id get two keys, so that a note never replaces an alarm.
    """
    return finding.id if finding.is_alarm else f"{finding.id} (note)"


def is_gone(fault: Fault, check: Check) -> bool:
    """Return whether this check looked for the fault and did not find it."""
    finding, outcome = fault.finding, check.outcome
    if fault.is_held(check.now):
        return False
    if any(finding.is_same_fault(other) for other in outcome.findings if _is_like(other, finding)):
        return False
    if finding.rule not in all_rules():
        return True
    if not check.drains_for(finding):
        return was_judged(finding.rule, finding.subjects, outcome)
    # If the host has as many devices as before, the buses were only renumbered.
    has_vanished = check.census.lacks_device_of(finding) and check.census.size < fault.devices
    if has_vanished and finding.rule != "device-missing":
        return False
    return has_passed(finding.rule, finding.subjects, outcome, is_strict=True)


def _is_like(one: Finding, other: Finding) -> bool:
    return one.rule == other.rule and one.is_alarm == other.is_alarm


def _identified(fault: Fault, found: Mapping[str, Finding]) -> Fault:
    """Give an id to a fault from format 1, which has none: that of the first finding with its rule and subjects."""
    if fault.finding.kind == UNKNOWN_KIND:
        for other in found.values():
            if _is_like(other, fault.finding) and other.is_same_fault(fault.finding):
                named = fault.finding._replace(kind=other.kind, refs=other.refs, merged_ids=other.merged_ids)
                return fault._replace(finding=named)
    return fault
