from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.both_ends import OtherPorts, Remedy, other_ports, protect, switch_line
from hostcheck.rules.views.fabric.lossless import USUAL_PRIORITY, RocePort, RocePorts, TrafficFlow, pfc_line

_LOSSY = 'If the fabric is lossy by design, turn PFC off on the host instead, and set [roce] mode = "lossy".'


@rule(
    "pfc-switch-mismatch", scope="network", commands=("run", "qos"), explained_by=["pfc-disabled", "pfc-global-pause"]
)
def ends_disagree(port: RocePort, ports: RocePorts, policy: Policy) -> Iterator[Finding | Unchecked]:
    """Only one end of a cable has PFC on RoCE's priority.

    The other end ignores pauses, so the link drops packets under load. The switch's settings come from LLDP (lldpd or
    `--lldp`) or the NIC's DCBX. The fix changes the end that differs from the other rails, or else the host.

    A link that is lossy at both ends is not flagged, nor are other priorities. A switch that is silent, or willing to
    follow the host, is not checked. With `[roce] mode = "lossy"`, PFC on the switch is a note.
    """
    if port.switch.is_a_host and not port.switch.pfc.known:
        raise NotApplicable
    require(port.switch.pfc, port.qos.pfc)
    if not (dispute := _dispute(port)):
        return
    if port.switch.is_willing:
        raise Unseen(port.switch.pfc.origin, "the switch differs, but is willing to follow the host's PFC")
    priority, flow = dispute
    others = other_ports(port, ports)
    evidence = [switch_line(port), pfc_line(port), *([flow.priority.origin] if flow.priority.known else [])]
    if agreeing := others.lossy if others.are_lossy else others.lossless:
        how = "no PFC for RoCE at either end" if others.are_lossy else f"PFC for RoCE on priority {others.priority}"
        evidence.append(f"other ports have {how}: {fold(map(str, agreeing))}")
    if priority in port.qos.pfc.value:
        what = f"the NIC has PFC on priority {priority}, which RoCE uses, but its switch port does not"
        remedy, is_the_switchs = _where_the_switch_lacks_it(port, priority, flow, ports, others, policy)
    else:
        what = f"the switch port has PFC on priority {priority}, which RoCE uses, but the NIC does not"
        remedy, is_the_switchs = _where_the_host_lacks_it(port, priority, ports, others, policy)
    is_declared = policy.roce_mode == "lossy" and priority not in port.qos.pfc.value
    yield (info if is_declared else warning)(
        port,
        what,
        evidence=evidence,
        fix=f"Change the {'switch' if is_the_switchs else 'host'}. {remedy.advice}",
        commands=remedy.commands,
        steps=remedy.steps,
        scope="network" if is_the_switchs else "config",
    )


@ends_disagree.also()
def sorted_elsewhere(port: RocePort, policy: Policy) -> Iterator[Finding | Unchecked]:
    """Flag a switch that maps RoCE's DSCP to another priority than the one that both ends protect."""
    if not (port.switch.has_spoken and port.switch.dscp_priorities and port.qos.pfc.known):
        raise NotApplicable
    both = set(port.qos.pfc.value) & set(port.switch.pfc.value)
    for flow in port.flows:
        if flow.goes_by != "dscp" or flow.priority.or_none() not in both or not flow.traffic_class.known:
            continue
        ours, dscp = flow.priority.value, flow.traffic_class.value >> 2
        if (theirs := port.switch.dscp_priorities.get(dscp, ours)) in both:
            continue
        fix = f"On {port.switch}, put DSCP {dscp} on priority {ours}."
        if meant := [each for each, priority in port.switch.dscp_priorities.items() if priority == ours]:
            fix += (
                " Or, if the switch is right, give RoCE a DSCP that the switch maps to that priority: "
                f"{', '.join(map(str, meant))}."
            )
        yield (info if policy.roce_mode == "lossy" else warning)(
            port,
            f"the switch port puts RoCE's DSCP {dscp} on priority {theirs}, but PFC protects priority {ours}",
            evidence=[switch_line(port), pfc_line(port), flow.priority.origin],
            fix=f"Change the switch. {fix}",
            scope="network",
            kind="dscp",
        )
        return


def _dispute(port: RocePort) -> tuple[int, TrafficFlow] | None:
    """Return the priority that only one end protects, and the flow that uses it."""
    own, theirs = set(port.qos.pfc.value), set(port.switch.pfc.value)
    known = [(flow.priority.value, flow) for flow in port.flows if flow.priority.known]
    if found := next((each for each in known if each[0] in own - theirs), None):
        return found
    if not own:
        return _protected_by_switch_alone(port)
    if any(priority in theirs - own for priority, _ in known):
        raise NotApplicable  # The host disagrees with itself, which pfc-priority-mismatch says.
    if port.flows[0].priority.known or own <= theirs or port.switch.roce_priority in own & theirs:
        return None
    if own & theirs:  # Then it depends on the class that a job brings.
        require(port.flows[0].priority)
    return USUAL_PRIORITY if USUAL_PRIORITY in own else min(own), port.flows[0]


def _protected_by_switch_alone(port: RocePort) -> tuple[int, TrafficFlow] | None:
    theirs = port.switch.pfc.value
    for flow in port.flows:
        for priority in (flow.priority.or_none(), port.priority_at_switch(flow)):
            if priority is not None and priority in theirs:
                return priority, flow
    if not theirs or port.flows[0].priority.known or port.switch.roce_priority is not None:
        return None
    if USUAL_PRIORITY not in theirs or not port.flows[0].is_left_to_jobs:
        require(port.flows[0].priority)
    return USUAL_PRIORITY, port.flows[0]


def _where_the_switch_lacks_it(
    port: RocePort, priority: int, flow: TrafficFlow, ports: RocePorts, others: OtherPorts, policy: Policy
) -> tuple[Remedy, bool]:
    """Return the remedy, and whether the switch is the end that must change."""
    if policy.roce_mode == "lossy" or (others.are_lossy and policy.roce_mode == "auto"):
        why = "the config declares" if policy.roce_mode == "lossy" else "on its other ports"
        commands = port.commands(ends_pfc=True)
        return Remedy(
            f"Turn PFC off, as {why}, and make the change persistent{':' if commands else '.'}", commands
        ), False
    if others.priority == priority:
        return Remedy(f"On {port.switch}, turn PFC on for priority {priority}, as on the other rails."), True
    if (right := port.switch_priority if others.priority is None else others.priority) is not None:
        return protect(port, right, ports, flow), False
    where = port.switch if len(ports.siblings) == 1 else "the ports of this host's rails"
    return Remedy(f"On {where}, turn PFC on for priority {priority}. {_LOSSY}"), True


def _where_the_host_lacks_it(
    port: RocePort, priority: int, ports: RocePorts, others: OtherPorts, policy: Policy
) -> tuple[Remedy, bool]:
    if policy.roce_mode == "lossy":
        return Remedy(f"The config declares the fabric lossy, so turn PFC off for priority {priority} there."), True
    if others.are_lossy and policy.roce_mode == "auto":
        return Remedy(f"On {port.switch}, turn PFC off for priority {priority}, as on the other rails."), True
    return protect(port, priority, ports), False
