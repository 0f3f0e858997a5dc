"""The steps that give a RoCE port its QoS."""

from typing import TypeVar

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.rules.steps import Stage, Step, by_hand, change_link, write_attribute
from hostcheck.rules.views.fabric.lossless import USUAL_PRIORITY, RocePort, RocePorts, class_for

T = TypeVar("T")


def write_setting(port: RocePort, stage: Stage, path: str, value: int, name: str = "") -> Step:
    """Return a step that writes a driver setting, whose path names the interface, RDMA device or PCI function."""
    names = (port.netdev, port.rail.device.name, port.rail.nic.bdf)
    device = next((each for each in names if each and each in path.split("/")), "")
    return write_attribute(stage, path, value, name=name, device=device)


def force_class(port: RocePort, traffic_class: int | None) -> list[Step]:
    """Return the steps that force a traffic class. With None, each program chooses its own."""
    path, value = port.congestion.class_file, -1 if traffic_class is None else traffic_class
    return [write_setting(port, Stage.CLASS, path, value, "TRAFFIC_CLASS")] if path else []


def correct_class(port: RocePort, ports: RocePorts, right: int) -> list[Step]:
    """Return the steps that correct a wrong forced class. If the protected ports force none, they remove it."""
    protected = [each for each in ports.siblings if each.netdev != port.netdev and each.protected_priority is not None]
    forced = [each.congestion.forced_class for each in protected]
    is_left_free = bool(forced) and all(each.known and each.value is None for each in forced)
    return force_class(port, None if is_left_free else right)


def class_steps(port: RocePort, priority: int) -> list[Step]:
    """Return the steps that set a traffic class. Without one, RoCE stays on priority 0, which has no PFC."""
    flow, wanted = port.flows[0], class_for(priority)
    if flow.traffic_class.or_none() or not priority:
        return []
    if flow.is_forced:
        return force_class(port, wanted)
    name = flow.setup.variables.traffic_class
    return flow.setup.set_steps(name, wanted) or [by_hand(f"Set {name}={wanted} for every job.")]


def steps_to_match(port: RocePort, model: RocePort) -> list[Step]:
    """Return the steps that give a port the settings of another. Settings that cannot be read are left alone."""
    steps = [*_flow_control(port, model), *_dscp_table(port, model)]
    own, theirs = port.congestion, model.congestion
    if _differ(own.forced_class, theirs.forced_class):
        steps += force_class(port, theirs.forced_class.value)
    switches = [
        files[priority]
        for files, mine, right in (
            (own.reacts_files, own.reacts, theirs.reacts),
            (own.notifies_files, own.notifies, theirs.notifies),
        )
        for priority in model.priorities
        if priority in files and _differ(mine[priority], right[priority]) and right[priority].value
    ]
    steps += _with_apply(port, [write_setting(port, Stage.ECN, path, 1) for path in dict.fromkeys(switches)])
    marks = {"CNP_DSCP": (own.cnp_dscp, theirs.cnp_dscp), "CNP_PRIORITY": (own.cnp_priority, theirs.cnp_priority)}
    return steps + _with_apply(
        port,
        [
            write_setting(port, Stage.NOTIFICATIONS, mine.origin, right.value, name)
            for name, (mine, right) in marks.items()
            if _differ(mine, right)
        ],
    )


def _differ(own: Fact[T], theirs: Fact[T]) -> bool:
    return own.known and theirs.known and own.value != theirs.value


def _with_apply(port: RocePort, steps: list[Step]) -> list[Step]:
    path = port.congestion.apply_file
    return [*steps, write_setting(port, steps[0].stage, path, 1)] if steps and path else steps


def _flow_control(port: RocePort, model: RocePort) -> list[Step]:
    own, theirs = port.qos, model.qos
    priority = next(iter(model.priorities), USUAL_PRIORITY)
    lacks_route = _differ(own.trust, theirs.trust) or _differ(own.roce_priority, theirs.roce_priority)
    is_by_dscp = theirs.trust.or_none() == "dscp" or theirs.roce_priority.or_none() is not None
    pause = theirs.pause.value if _differ(own.pause.map(str), theirs.pause.map(str)) else None
    ends_pause = pause is not None and not pause.is_on
    # Setting global pause clears PFC on some NICs.
    sets_pfc = _differ(own.pfc, theirs.pfc) or (ends_pause and bool(theirs.pfc.or_none()))
    steps = port.commands(
        pfc=theirs.pfc.value if sets_pfc else (),
        ends_pfc=sets_pfc and not theirs.pfc.value,
        dscp=model.dscp_for(priority, [model]) if lacks_route and is_by_dscp else None,
        ends_pause=ends_pause,
    )
    if pause and pause.is_on and theirs.pfc.or_none() == ():
        rx, tx = ("on" if each else "off" for each in (pause.rx, pause.tx))
        steps.append(change_link(Stage.QOS, port.netdev, "ethtool", "-A", port.netdev, "rx", rx, "tx", tx))
    if _differ(own.trust, theirs.trust) and not is_by_dscp:
        steps.append(by_hand())
    return steps


def _dscp_table(port: RocePort, model: RocePort) -> list[Step]:
    """Return a step for each DSCP table entry that differs from the default."""
    if port.is_set_by_switch or model.qos.trust.or_none() != "dscp" or not port.qos.dscp_priorities.known:
        return []
    has_default = driver_of(port.rail.device.driver).empty_table_means_pcp
    own = {dscp: dscp >> 3 for dscp in range(64) if has_default} | dict(port.qos.dscp_priorities.value)
    trusting = port._replace(qos=port.qos._replace(trust=model.qos.trust))
    return [
        # The last command is the table's. One before it would move RoCE as a whole.
        step._replace(stage=Stage.DSCP_TABLE)
        for dscp, priority in sorted(model.qos.dscp_priorities.assuming({}).items())
        if own.get(dscp) != priority
        for step in trusting.commands(dscp=(dscp, priority))[-1:]
    ]
