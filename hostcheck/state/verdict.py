"""Decides whether the node may take jobs."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from hostcheck.collectors.names import matches
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.policy import Policy
from hostcheck.state.check import Check, addresses_of
from hostcheck.state.faults import SILENCED, Record, is_gone
from hostcheck.state.passing import has_passed

DEVICES = "devices="  # A need that begins so gives the least number of GPUs, NVSwitches and NICs with a link.
_ANY_NUMBER = 9999
# These rules drain by default. So do two rules of events, but an event cannot be waited for.
_RULES_THAT_DRAIN = (
    *("device-missing", "rdma-port-down"),
    *("gpu-errors", "gpu-driver-unresponsive", "gpu-fabric-not-ready", "gpu-link-degraded"),
)


class Verdict(NamedTuple):
    """A fault drains the node, and only a good verdict returns it to service.

    A reboot may empty the state folder. So the scheduler keeps the `needs` of a fault's verdict with the drained node,
    and resumes the node only when a good verdict has `proven` them all.
    """

    state: Literal["good", "fault", "unknown"]
    why: str = ""  # The first of `faults` completes this text.
    faults: tuple[Finding, ...] = ()
    needs: tuple[str, ...] = ()  # the rules that must pass, and the number of devices
    proven: tuple[str, ...] = ()  # in the same words

    def unproven(self, needs: Iterable[str]) -> list[str]:
        """Return the needs of an earlier verdict that this one does not meet. hostcheck-verdict does the same."""
        present = max(map(_device_count, self.proven), default=0)
        return [
            need for need in needs if _device_count(need) > present or (need in all_rules() and need not in self.proven)
        ]


class Outage(NamedTuple):
    """The latest time out of service, from its first fault until a good verdict."""

    is_open: bool = False
    rules: tuple[str, ...] = ()  # that drained the node
    devices: int = 0  # how many work when the faults are repaired
    accepted: tuple[str, ...] = ()  # the rules that `ack` has cleared for the whole host, and their gaps at that time
    # What draining rules could not check at any good verdict. It is how the host is built, and is not waited for.
    usual_gaps: tuple[str, ...] | None = None


def decide(record: Record, outage: Outage, check: Check) -> tuple[Verdict, Outage]:
    """Return the verdict of a check, and the outage after it. `record` already has that check in it."""
    outcome, drains = check.outcome, check.drains_for
    standing = [fault for fault in record.open.values() if drains(fault.finding)]
    standing = [fault for fault in standing if SILENCED not in fault.logged.values() and not is_gone(fault, check)]
    found = tuple(filter(drains, outcome.findings))
    if faults := (*found, *(fault.finding for fault in standing)):
        outage = _with_faults(outage, faults, check)
    needs = (*outage.rules, f"{DEVICES}{outage.devices}") if outage.is_open else ()
    if found:
        return Verdict("fault", "", found, needs), outage
    if faults:
        return Verdict("unknown", "has not passed since it failed: ", faults, needs), outage
    if faults := tuple(filter(drains, outcome.unconfirmed)):
        return Verdict("unknown", "seen once: ", faults, needs), outage
    gaps = dict(_gaps(check))
    for name, (rule, gap) in gaps.items():
        if outage.is_open and name not in (*outage.accepted, *(outage.usual_gaps or ())):
            return Verdict("unknown", f"waiting for {rule}, which is not checked: {gap.why}", (), needs), outage
    skipped = sum(bool(result.blind) for result in outcome.checks)
    if skipped and all(result.blind or result.result == "not-applicable" for result in outcome.checks):
        return Verdict("unknown", "no rule could be checked", (), needs), outage
    usual = outage.usual_gaps
    if not check.is_booting:
        usual = tuple(name for name in gaps if usual is None or name in usual)
    outage = outage._replace(is_open=False, usual_gaps=usual)
    why = "no critical fault of the node" + (f"; rules not checked: {skipped}" if skipped else "")
    is_whole = gaps.keys() <= set(outage.accepted)
    return Verdict("good", why, proven=_proven(outage, check, is_whole)), outage


def accepting(outage: Outage, rules: Collection[str], check: Check) -> Outage:
    """Return the outage after an `ack` of these rules. What they cannot check now is no longer waited for."""
    gaps = [] if check.is_booting else [name for name, (rule, _) in _gaps(check) if rule in rules]
    return outage._replace(accepted=tuple(sorted({*outage.accepted, *rules, *gaps})))


def _with_faults(outage: Outage, faults: Iterable[Finding], check: Check) -> Outage:
    if not outage.is_open:
        outage = Outage(is_open=True, usual_gaps=outage.usual_gaps)
    rules, lost = set(outage.rules), set[str]()
    for finding in faults:
        rules.add(finding.rule)
        lost.update(check.census.unlinked.intersection(addresses_of(finding)))
        if check.census.lacks_device_of(finding):
            lost.update(addresses_of(finding))
        elif finding.rule == "device-missing" and not addresses_of(finding):
            lost.add(finding.id)
    return outage._replace(rules=tuple(sorted(rules)), devices=max(outage.devices, check.census.working + len(lost)))


def _gaps(check: Check) -> Iterator[tuple[str, tuple[str, Unchecked]]]:
    """Yield what the rules that can drain could not check: a lasting name for each gap, its rule, and the gap."""
    for result in check.outcome.checks:
        if result.blind and _can_drain(result.rule, check.policy):
            for gap in result.blind:
                yield f"{result.rule}@{','.join(gap.subjects)}: {gap.why}", (result.rule, gap)


def _can_drain(rule: str, policy: Policy) -> bool:
    if any(matches(rule, pattern) for pattern in policy.drain_rules):
        return True
    if rule in policy.severities:
        return policy.severities[rule] == "critical" and all_rules()[rule].scope == "node"
    return rule in _RULES_THAT_DRAIN


def _proven(outage: Outage, check: Check, is_whole: bool) -> tuple[str, ...]:
    """Return the needs that a good verdict proves.

    The rules of the recorded outage are proven, because the record has seen those faults end. Other faults may have
    been lost with the state. Their devices are not known, so their rule must pass on every device, and nothing that can
    drain may be unchecked. Only `ack` ends a repeat offender.
    """
    rules = {rule for rule in (*outage.rules, *outage.accepted) if rule in all_rules()}
    for result in check.outcome.checks if is_whole else ():
        if result.rule != "repeat-offender" and has_passed(result.rule, (), check.outcome, is_strict=True):
            rules.add(result.rule)
    devices = _ANY_NUMBER if "device-missing" in outage.accepted else max(outage.devices, check.census.working)
    return (*sorted(rules), f"{DEVICES}{devices}")


def _device_count(word: str) -> int:
    number = word.removeprefix(DEVICES)
    return int(number) if number.isdecimal() else 0
