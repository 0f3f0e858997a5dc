"""Defines the state, what a run reads from it, and what a run adds to it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import Clock
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.finding import Finding
from hostcheck.rules.history import MIN_BASELINE_AGE, History, Sample, SeenDevice
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.baseline import sample_of
from hostcheck.rules.views.progress.local import with_still_jobs
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles, best_rate_before
from hostcheck.state.check import Check
from hostcheck.state.faults import Record
from hostcheck.state.moment import moment_of
from hostcheck.state.strikes import Strike, offenders, strikes_after
from hostcheck.state.verdict import Outage

MANUAL, TIMER, SERVE = "manual", "timer", "serve"  # the tracks, which say who runs the checks
MAX_BASELINE_AGE = 7200  # seconds; older, and an event could be long past
# Limits are per minute. Over one short cycle of `serve`, a single CRC error would pass its limit.
_SPANS = {SERVE: 60.0}
_LASTING_EVENTS = ("xid", "sxid", "no-start", "off-bus")


class Suspected(NamedTuple):
    """The findings of a track's last run that take two checks to become an alarm."""

    boot_id: str
    since: Mapping[str, float]  # by id, the uptime at which it was first found


class State(NamedTuple):
    """All that hostcheck remembers of a host."""

    samples: Mapping[str, tuple[Sample, ...]] = {}  # by track
    devices: tuple[SeenDevice, ...] = ()
    faults: Record = Record()
    acknowledged: tuple[str, float] | None = None  # boot id and uptime of the last `ack` of events
    runs: Mapping[str, int] = {}  # by track
    suspected: Mapping[str, Suspected] = {}  # by track
    logged: Mapping[str, tuple[KernelEvent, ...]] = {}  # by boot id, of which only the last is kept
    cleared: Mapping[str, Mapping[str, float]] = {}  # by boot id, the value of `History.acknowledged`
    strikes: Mapping[str, tuple[Strike, ...]] = {}  # by PCI address
    outage: Outage = Outage()

    def suspected_for(self, clock: Clock, track: str) -> Mapping[str, float] | None:
        """Return by id the seconds since each suspected finding was first seen. A manual run confirms nothing."""
        if track == MANUAL:
            return None
        return {key: clock.uptime.assuming(since) - since for key, since in self._suspected_since(clock, track).items()}

    def _suspected_since(self, clock: Clock, track: str) -> Mapping[str, float]:
        suspected = self.suspected.get(track)
        return suspected.since if suspected and suspected.boot_id == clock.boot_id.assuming("") else {}

    def history(self, clock: Clock, track: str) -> History:
        """Return what the rules may know of earlier runs.

        A scheduled run measures from its own last sample, so that a manual run never shortens its interval.
        """

        def newest(tracks: Collection[str], least_age: float = MIN_BASELINE_AGE) -> Sample | None:
            usable = (
                sample
                for name in tracks
                for sample in self.samples.get(name, ())
                if sample.boot_id == clock.boot_id.or_none()
                and least_age <= clock.uptime.assuming(0.0) - sample.uptime <= MAX_BASELINE_AGE
            )
            return max(usable, key=lambda sample: sample.uptime, default=None)

        own = track != MANUAL and (newest([track], _SPANS.get(track, MIN_BASELINE_AGE)) or newest([track]))
        baseline = own or newest(self.samples)
        is_this_boot = self.acknowledged and self.acknowledged[0] == clock.boot_id.or_none()
        logged = self.logged.get(clock.boot_id.assuming(""), ())
        return History(
            baseline,
            devices=self.devices,
            acknowledged=self.cleared.get(clock.boot_id.assuming(""), {}),
            logged=logged,
            is_first_run=not baseline and not is_this_boot,
            offenders=offenders(self.strikes),
        )

    def still_held(self, clock: Clock) -> list[Finding]:
        """Return the findings of recent events."""
        return self.faults.held(moment_of(clock))

    def after(self, views: Views, check: Check, track: str) -> "State":
        host, outcome = views[Host], check.outcome
        samples, earlier = dict(self.samples), self.samples.get(track, ())
        # A run of only some rules has not judged the interval, so it must not end it.
        is_whole = {result.rule for result in outcome.checks} >= {rule.id for rule in rules_of("run") if rule.is_event}
        earlier = tuple(each for each in earlier if each.boot_id == host.clock.boot_id.or_none())
        is_due = not earlier or host.clock.uptime.assuming(0.0) - earlier[-1].uptime >= _SPANS.get(
            track, MIN_BASELINE_AGE
        )
        if is_whole and is_due and (sample := sample_of(host)) and sample.counts:
            samples[track] = (*earlier[-1:], with_still_jobs(sample, views))
        runs = {**self.runs, track: self.runs.get(track, 0) + 1}
        suspected, before = dict(self.suspected), self._suspected_since(host.clock, track)
        suspected.pop(track, None)
        if track != MANUAL and outcome.suspected:
            since = {key: before.get(key, host.clock.uptime.assuming(0.0)) for key in outcome.suspected}
            suspected[track] = Suspected(host.clock.boot_id.assuming(""), since)
        devices = remember_devices(self.devices, views)
        faults = self.faults.after(check, None if track == MANUAL else track)
        return self._replace(
            samples=samples,
            devices=devices,
            faults=faults,
            strikes=strikes_after(self.strikes, self.faults, faults, check),
            runs=runs,
            suspected=suspected,
            logged=self._logged_after(host),
        )

    def _logged_after(self, host: Host) -> Mapping[str, tuple[KernelEvent, ...]]:
        """Return the latest of each GPU event.

        They are stored because a flood of messages can push its own cause out of the kernel's log.
        """
        if not host.clock.boot_id.known or not host.xids.known:
            return self.logged
        boot = host.clock.boot_id.value
        events = [*self.logged.get(boot, ()), *host.xids.value.events]
        lasting = [event for event in events if event.uptime is not None and event.kind in _LASTING_EVENTS]
        last = {event.identity: event for event in sorted(lasting, key=lambda event: event.uptime or 0)}
        return {boot: tuple(last.values())} if last else {}

    def with_events_of(self, other: "State") -> "State":
        """Add another state's kernel events, which are true whatever settings that state's runs had."""
        boots = self.logged.keys() | other.logged.keys()
        return self._replace(logged={boot: self.logged.get(boot, ()) + other.logged.get(boot, ()) for boot in boots})

    def paused(self) -> "State":
        """Drop the samples for a maintenance pause. Otherwise, a cable that was reseated would count as a flap."""
        return self._replace(samples={}, suspected={})


def remember_devices(before: tuple[SeenDevice, ...], views: Views) -> tuple[SeenDevice, ...]:
    found = views.attempt("the memory of devices", lambda: _devices(before, views))
    return before if found is None else found


def _devices(before: tuple[SeenDevice, ...], views: Views) -> tuple[SeenDevice, ...]:
    """Return the GPUs and fabric NICs that are present, and those that are lost."""
    devices = views[Devices]
    now = [SeenDevice("gpu", gpu.bdf, str(gpu)) for gpu in devices.gpus if gpu.bdf]
    now += [
        SeenDevice("nic", nic.bdf, nic.name, max(nic.gbps or 0, best_rate_before(nic, before)) or None)
        for nic in views[Roles].fabric
        if nic.bdf
    ]
    here = {seen.bdf for seen in now} | {nic.bdf for nic in devices.nics}
    remembered: list[SeenDevice] = []
    for kind in ("gpu", "nic"):
        old = [seen for seen in before if seen.kind == kind]
        new = [seen for seen in now if seen.kind == kind]
        lost = [seen for seen in old if seen.bdf not in here]
        if len(new) >= len(old):  # whatever is not at its old address has only moved
            remembered += new
        elif len(new) + len(lost) > len(old):  # the buses were renumbered, and the repair will number them back
            remembered += old
        else:
            remembered += new + lost
    return tuple(remembered)
