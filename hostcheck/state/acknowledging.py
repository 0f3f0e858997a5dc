"""Applies `hostcheck ack` to the state. It clears the chosen rules on the chosen devices, and nothing else."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import Finding
from hostcheck.rules.history import SeenDevice
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.baseline import sample_of
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.state.check import Check
from hostcheck.state.memory import MANUAL, State
from hostcheck.state.verdict import accepting


class Choice(NamedTuple):
    """The arguments of `ack`."""

    rules: Collection[str]
    devices: Collection[str] = ()  # RDMA names or PCI addresses. None at all stands for every device

    def covers(self, rule: str, names: Iterable[str]) -> bool:
        return rule in self.rules and (not self.devices or any(name in self.devices for name in names))

    def covers_finding(self, finding: Finding) -> bool:
        return self.covers(finding.rule, finding.at_fault("device"))


def acknowledge(state: State, choice: Choice, views: Views, check: Check) -> State:
    """Return the state without the chosen faults. `views` and `check` are of a reading that `ack` has just made."""
    host = views[Host]
    devices = tuple(_remembered(state.devices, choice, views))
    gone = {seen.bdf for seen in state.devices} - {seen.bdf for seen in devices} - check.census.addresses

    def is_ended(finding: Finding) -> bool:
        """Also end the faults of a device whose loss is accepted, because it can never pass its other checks."""
        return choice.covers_finding(finding) or not gone.isdisjoint(finding.at_fault("device"))

    strikes = {
        bdf: own for bdf, own in state.strikes.items() if not choice.covers("repeat-offender", own[-1].offence.ids)
    }
    state = state._replace(devices=devices, faults=state.faults.ending(is_ended, check.now), strikes=strikes)
    if not choice.devices:
        state = state._replace(outage=accepting(state.outage, choice.rules, check))
    if any(all_rules()[rule].is_event for rule in choice.rules):
        # From an older sample the same event would be found again, and with no sample the next one would be missed.
        sample = sample_of(host)
        moment = check.now.boot_id, check.now.uptime
        state = state._replace(samples={MANUAL: (sample,)} if sample else {}, acknowledged=moment)
    if events := chosen_events(state, choice, host):
        # The kernel's clock drifts from the uptime, so only its own stamps tell which events are later.
        boot = check.now.boot_id
        stamps = {event.device: event.uptime or 0.0 for event in events}
        state = state._replace(cleared={boot: {**state.cleared.get(boot, {}), **stamps}})
    return state


def chosen_events(state: State, choice: Choice, host: Host) -> list[KernelEvent]:
    """Return the kernel's events that this `ack` clears, oldest first."""
    history = state.history(host.clock, MANUAL)
    events = {*history.logged, *(host.xids.value.events if host.xids.known else ())}
    chosen = [
        event
        for event in events
        if choice.covers("gpu-errors", [event.device])
        and (event.uptime or 0) > history.acknowledged.get(event.device, -1)
    ]
    return sorted(chosen, key=lambda event: event.uptime or 0)


def _remembered(before: Iterable[SeenDevice], choice: Choice, views: Views) -> Iterator[SeenDevice]:
    """Yield the devices to remember.

    Each rule forgets only its own data: a lost device, a rail that is down, or a rail's best rate.
    """
    devices = views[Devices]
    present = {gpu.bdf for gpu in devices.gpus} | {nic.bdf for nic in devices.nics}
    down = {nic.bdf for nic in devices.nics if not nic.is_cabled}
    for seen in before:
        names = seen.name, seen.bdf
        if seen.bdf not in present and choice.covers("device-missing", names):
            continue
        if seen.bdf in down and choice.covers("rdma-port-down", names):
            continue
        yield seen._replace(gbps=None) if choice.covers("rdma-rate-degraded", names) else seen
