"""Which priority is right for RoCE where the switch speaks, and what it takes to put a port on it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.rules.steps import Step, by_hand
from hostcheck.rules.views.fabric.lossless import SET_BY_SWITCH, RocePort, RocePorts, TrafficFlow, class_for, spoken
from hostcheck.rules.views.fabric.qos_steps import correct_class


class Remedy(NamedTuple):
    advice: str
    commands: Sequence[Step] = ()
    steps: Sequence[Step] = ()  # for what the advice says in words


class OtherPorts(NamedTuple):
    """A host's other ports, of which only those count whose two ends are not known to disagree."""

    priority: int | None  # the one that most of them protect RoCE on
    lossless: list[RocePort]  # those that do
    lossy: list[RocePort]  # those that have no PFC for it at either end

    @property
    def are_lossy(self) -> bool:
        return len(self.lossy) > len(self.lossless)


def other_ports(port: RocePort, ports: RocePorts) -> OtherPorts:
    others = [each for each in ports.siblings if each.netdev != port.netdev]
    protected = [(each, each.protected_priority) for each in others]
    votes = Counter(
        priority for each, priority in protected if priority is not None and not each.switch.lacks(priority)
    )
    priority = max(votes, key=votes.__getitem__, default=None)
    lossless = [each for each, own in protected if own is not None and own == priority and not each.switch.lacks(own)]
    return OtherPorts(priority, lossless, [each for each in others if each.is_lossy_at_both_ends])


def right_priority(port: RocePort, ports: RocePorts) -> int | None:
    """Return the priority that RoCE should use: the switch's, unless this switch port differs from the others.

    Return None if the switch does not advertise one.
    """
    if not port.switch.has_spoken:
        return None
    agreed = other_ports(port, ports).priority
    return port.switch_priority if agreed is None else agreed


def switch_line(port: RocePort) -> str:
    named = "" if port.switch.roce_priority is None else f", RoCE on priority {port.switch.roce_priority}"
    return f"{port.switch.pfc.origin}: PFC on {spoken(port.switch.pfc.value)}{named}"


def protect(port: RocePort, priority: int, ports: RocePorts, flow: TrafficFlow | None = None) -> Remedy:
    """Return the changes that put a flow (by default the host's) on this priority, with PFC at both ends."""
    flow = flow or port.flows[0]
    if port.is_set_by_switch and priority not in port.qos.pfc.value:
        return Remedy(SET_BY_SWITCH.format(port.switch))
    setting, dscp = _route(port, priority, ports, flow)
    pfc = {priority, *(each for each in port.qos.pfc.value if not port.switch.lacks(each))}
    ends_pause = port.qos.pause.known and port.qos.pause.value.is_on
    # Setting global pause clears PFC on some NICs.
    commands = port.commands(
        pfc=pfc if ends_pause or priority not in port.qos.pfc.value else (), dscp=dscp, ends_pause=ends_pause
    )
    whose = "the other rails" if port.switch.lacks(priority) else "the switch"
    sentences = [f"Put RoCE on priority {priority} with PFC, to match {whose}."]
    steps = []
    if port.switch.lacks(priority):
        sentences.append(f"On {port.switch}, turn PFC on for priority {priority}.")
        steps.append(by_hand(sentences[-1]))
    if setting and flow.is_forced and setting[0] == flow.setup.variables.traffic_class:
        commands += correct_class(port, ports, setting[1])
    elif setting:
        sentences.append(f"Set {setting[0]}={setting[1]} {flow.setup.where(setting[0])}.")
        steps += flow.setup.set_steps(*setting) or [by_hand(sentences[-1])]
    if commands:
        sentences.append("Make the change persistent. The link may drop for a moment:")
    return Remedy(" ".join(sentences), commands, steps)


def _route(
    port: RocePort, priority: int, ports: RocePorts, flow: TrafficFlow
) -> tuple[tuple[str, int] | None, tuple[int, int] | None]:
    """The variable to set, and the entry for the NIC's table, where they are needed."""
    if flow.priority.or_none() == priority:
        return None, None
    if flow.goes_by == "service-level":
        return (flow.setup.variables.service_level, priority), None
    # The switch sorts packets by their DSCP, so a new entry on the NIC helps only for a DSCP that it knows.
    tables = [port.switch.dscp_priorities]
    tables += [each.qos.dscp_priorities.assuming({}) for each in other_ports(port, ports).lossless]
    named = [dscp for dscp, mapped in sorted(tables[0].items()) if mapped == priority and dscp < 64]
    known = {dscp for table in tables for dscp, mapped in table.items() if mapped == priority}
    own, default = flow.traffic_class.assuming(0) >> 2, class_for(priority) >> 2
    if own in known or tables[0].get(own, own >> 3) == priority:
        setting, dscp = None, own
    else:
        dscp = default if default in named or not named else named[0]
        setting = (flow.setup.variables.traffic_class, dscp << 2 | 2)
    is_mapped = port.qos.trust.or_none() == "dscp" and port.qos.dscp_priorities.assuming({}).get(dscp) == priority
    return setting, None if is_mapped else (dscp, priority)
