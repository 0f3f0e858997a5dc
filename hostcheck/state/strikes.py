"""Counts each device's episodes of hardware faults, for the rule `repeat-offender`."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.rules.finding import Finding
from hostcheck.rules.history import Offence
from hostcheck.state.check import Check, addresses_of
from hostcheck.state.faults import HOLD_SECONDS, SILENCED, Fault, Record
from hostcheck.state.moment import Moment

HARDWARE_RULES = (
    *("device-missing", "pcie-errors", "pcie-link-degraded", "gpu-errors", "gpu-link-degraded"),
    *("rdma-port-down", "rdma-rate-degraded", "rdma-link-flapping", "rdma-link-errors"),
)
_SOFTWARE_KINDS = ("no-driver", "slot")
_KINDS_FROM_THE_LOG = ("xid-", "off-bus", "fatal")
_LIMIT, _WINDOW_SECONDS = 3, 7 * 86400


class Strike(NamedTuple):
    """One episode that counts against a device."""

    at: Moment
    offence: Offence


Strikes = Mapping[str, tuple[Strike, ...]]  # by PCI address, oldest first


def offenders(strikes: Strikes) -> dict[str, tuple[Offence, ...]]:
    """Return the offences of the devices that have reached the limit."""
    found = {}
    for bdf, own in strikes.items():
        if len(own) >= _LIMIT:
            found[bdf] = tuple(strike.offence for strike in own)
    return found


def strikes_after(strikes: Strikes, before: Record, after: Record, check: Check) -> Strikes:
    """Add the episodes that began with this check. An offender's strikes stay until `ack`."""
    now, updated = check.now, {}
    for bdf, own in strikes.items():
        own = tuple(strike._replace(at=strike.at.in_boot_of(now)) for strike in own)
        updated[bdf] = own if len(own) >= _LIMIT else tuple(s for s in own if s.at.age_at(now) < _WINDOW_SECONDS)
    found = [fault for fault in after.open.values() if fault.seen == now and _is_hardware(fault)]
    devices_by_rule = Counter(fault.finding.rule for fault in found for _ in _devices(fault.finding))
    for fault in found:
        # A fault of most GPUs or rails at once comes from a switch or a driver.
        if devices_by_rule[fault.finding.rule] > max(1, check.census.size / 4):
            continue
        for bdf in _devices(fault.finding):
            own = updated.get(bdf, ())
            if len(own) < _LIMIT and _is_another_incident(fault, bdf, own, before, now):
                updated[bdf] = (*own, Strike(now, _offence(fault.finding, bdf, now)))
    return {bdf: own for bdf, own in updated.items() if own}


def _is_hardware(fault: Fault) -> bool:
    finding = fault.finding
    is_alarm = finding.is_alarm and SILENCED not in fault.logged.values()
    return (
        is_alarm and finding.rule in HARDWARE_RULES and finding.scope == "node" and finding.kind not in _SOFTWARE_KINDS
    )


def _devices(finding: Finding) -> list[str]:
    """Return the addresses that a finding counts against.

    For a PCIe link that is the link's own lower end, which the finding names last.
    """
    addresses = addresses_of(finding)
    return addresses[-1:] if finding.rule.startswith("pcie-") else addresses


def _is_another_incident(fault: Fault, bdf: str, own: tuple[Strike, ...], before: Record, now: Moment) -> bool:
    """Return whether a fault is a new incident.

    One incident often gives several findings, as when a port is down and then counts a flap.
    """
    rule, last = fault.finding.rule, own[-1].at if own else None
    if last == now:
        return False
    if fault.start != now:
        # A link that keeps flapping is one endless episode, so each further hour of it counts.
        return rule == "rdma-link-flapping" and (last or fault.start).age_at(now) >= HOLD_SECONDS
    # These come and go within one boot: a GPU's slow link shows only under load, and a total only to a first run.
    if (rule == "pcie-link-degraded" or fault.finding.kind.endswith("since-boot")) and last and last.uptime >= 0:
        return False
    for other in before.open.values():
        if _is_hardware(other) and bdf in _devices(other.finding) and not other.has_expired(now):
            is_recent = other.start.in_boot_of(now).age_at(now) < HOLD_SECONDS
            if is_recent or other.finding.severity == "critical":
                return False
    # A lasting fault that was acknowledged and still stands has not come back.
    ended = [other for other in before.ended if not other.has_expired(now)]
    is_acknowledged = any(other.finding.is_same_fault(fault.finding) for other in ended)
    return fault.is_event or fault.finding.kind.startswith(_KINDS_FROM_THE_LOG) or not is_acknowledged


def _offence(finding: Finding, bdf: str, now: Moment) -> Offence:
    names = finding.at_fault("device")
    is_alone = len(addresses_of(finding)) == 1
    return Offence(
        now.time, finding.rule, finding.what, finding.label if is_alone else bdf, names if is_alone else (bdf,)
    )
