from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import derive
from hostcheck.collectors.libraries import TRANSFER_LIBRARIES
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Scope, Unchecked, info, refs_named, shell, unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import Step, by_hand
from hostcheck.rules.views.fabric.both_ends import protect, right_priority, switch_line
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.lossless import (
    NOT_SET_ON_HOST,
    SET_BY_SWITCH,
    RocePort,
    RocePorts,
    TrafficFlow,
    pfc_line,
    spoken,
)
from hostcheck.rules.views.fabric.priority_in_use import bytes_outside
from hostcheck.rules.views.fabric.qos_steps import correct_class
from hostcheck.rules.views.fabric.rails import RoceRail


@rule("pfc-priority-mismatch", scope="config", commands=("run", "qos"))
def unprotected(port: RocePort, ports: RocePorts, policy: Policy) -> Iterator[Finding | Unchecked]:
    """PFC is on, but RoCE traffic uses another priority.

    The fabric looks lossless, but drops packets. The traffic class (`NCCL_IB_TC`, or forced by the NIC) gives the DSCP,
    which the NIC maps to a priority. A NIC that trusts PCP puts untagged traffic on priority 0. `hostcheck qos` shows
    each step.

    A host without a class gets a note, because jobs may set their own. A running job without a class is flagged.
    Whatever the settings, a ConnectX is flagged if it sent a fifth of its RDMA bytes, and at least 1 GB, without PFC
    between two readings.
    """
    if policy.roce_mode == "lossy" or not port.qos.pfc.value:
        raise NotApplicable
    for flow in port.flows:
        if flow.is_left_to_jobs and 0 not in port.qos.pfc.value:
            setting = _right_setting(port, flow)
            fix = f"Set {setting} in {flow.setup.settings.system_file}, unless every job sets it."
            what = f"only jobs that set {setting} are protected by PFC"
            yield info(
                port,
                what,
                evidence=[f"PFC is on {spoken(port.qos.pfc.value)}; {NOT_SET_ON_HOST}"],
                fix=fix,
                kind="left-to-jobs",
            )
        elif not flow.priority.known and not flow.is_left_to_jobs:
            yield unchecked(port, flow.priority)
        elif flow.priority.known and flow.priority.value not in port.qos.pfc.value:
            finding = _mismatch(port, flow, ports)
            yield finding.with_refs(refs_named(flow.setup.ids))


@unprotected.also()
def seen_unprotected(rail: RoceRail, ports: RocePorts, views: Views, policy: Policy) -> Iterator[Finding | Unchecked]:
    own = [port for port in ports.all if port.rail.port is rail.port]
    protected = sorted({priority for port in own for priority in port.qos.pfc.assuming(())})
    taken = {flow.priority.value for port in own for flow in port.flows if flow.priority.known}
    is_judged_by_settings = not taken <= set(protected) or not all(port.qos.pfc.or_none() for port in own)
    growth = derive("", lambda: views[CounterGrowth]).or_none()
    # The settings have their own verdict, so bytes that cannot be seen leave no gap.
    if policy.roce_mode == "lossy" or not protected or is_judged_by_settings or not growth:
        raise NotApplicable
    if not (stray := bytes_outside(protected, rail, growth)):
        raise NotApplicable
    is_forced = own[0].flows[0].is_forced
    setting = "" if is_forced else derive("", lambda: f"The right setting is {_right_setting(own[0])}. ").assuming("")
    yield warning(
        rail,
        f"RoCE traffic was seen on {spoken(stray.priorities)}, but PFC protects {spoken(protected)}",
        evidence=[f"{stray.share:.0%} of its RDMA bytes went out without PFC", *stray.counters, pfc_line(own[0])],
        fix="A program sets a traffic class of its own, or the NIC does not apply the one that is set. "
        f"{setting}To list the programs that use the rail:",
        commands=[shell("rdma", "resource", "show", "qp", "link", f"{rail.device.name}/{rail.port.number}")],
        kind="seen",
    )


def _right_setting(port: RocePort, flow: TrafficFlow | None = None) -> str:
    return "{}={}".format(*port.protecting_setting(flow).value)


def _mismatch(port: RocePort, flow: TrafficFlow, ports: RocePorts) -> Finding:
    priority, protected, setup = flow.priority.value, port.qos.pfc.value, flow.setup
    what = f"RoCE traffic travels on priority {priority}, but PFC protects {spoken(protected)}"
    evidence = [
        *([flow.traffic_class.origin] if flow.traffic_class.known else []),
        flow.priority.origin,
        pfc_line(port),
    ]
    is_jobs_own = setup.process.pid and _route(flow) != _route(port.flows[0])
    if is_jobs_own and setup.pod:
        what = f"in {setup}, {what}"
    # Moving PFC would take it from any traffic that has it now.
    may_move = not is_jobs_own and not any(each.priority.or_none() in protected for each in port.flows)
    is_odd_one = may_move and any(priority in each.qos.pfc.value for each in ports.with_pfc)
    commands: Sequence[str | Step] = []
    steps: Sequence[Step] = []
    if (right := right_priority(port, ports)) is not None:
        fix, commands, steps = protect(port, right, ports, flow)
        evidence.append(switch_line(port))
    elif port.is_set_by_switch and (is_odd_one or flow.goes_by == "udp-port"):
        fix = SET_BY_SWITCH.format(port.rail.far_end)
    elif flow.goes_by == "no-tag":
        fix, commands = "Make the NIC trust DSCP:", port.commands(dscp=port.dscp_for(protected[0], ports.with_pfc))
    elif is_odd_one:
        fix, commands = "Move PFC to the priority that the other rails protect:", port.commands(pfc=[priority])
    elif flow.goes_by == "udp-port" or _has_odd_table(port, flow, ports):
        fix = "Map RoCE to the priority that PFC protects:"
        commands = port.commands(dscp=port.dscp_for(protected[0], ports.with_pfc))
    elif flow.is_forced:
        fix = "The NIC forces this class on every job. Correct that:"
        commands = correct_class(port, ports, port.protecting_setting(flow).value[1])
    else:
        where = setup.where(port.protecting_setting(flow).value[0])
        fix = f"If the switches protect {spoken(protected)}, set {_right_setting(port, flow)} {where}."
        # A fix plan can apply only one of the two fixes, so it applies the one that keeps the link up.
        commands = [shell(*step.argv) for step in port.commands(pfc=[priority]) if priority and may_move]
        if steps := setup.set_steps(*port.protecting_setting(flow).value):
            steps = [*steps, by_hand(f"Check that the switches protect {spoken(protected)}.")]
        if commands:
            fix += f" If they protect priority {priority}, move PFC there:"
    library = setup.environment.library
    kind = library.key if library in TRANSFER_LIBRARIES else ""  # One process can have a fault in two libraries.
    scope: Scope | None = "job" if is_jobs_own else None
    return warning(port, what, evidence=evidence, fix=fix, commands=commands, steps=steps, scope=scope, kind=kind)


def _has_odd_table(port: RocePort, flow: TrafficFlow, ports: RocePorts) -> bool:
    """Tell whether other rails map the host's traffic class to the priority that this rail protects."""
    own = port.flows[0].traffic_class.or_none()
    if flow.goes_by != "dscp" or not own or flow.traffic_class.or_none() != own:
        return False
    return any(each.qos.dscp_priorities.assuming({}).get(own >> 2) == port.qos.pfc.value[0] for each in ports.all)


def _route(flow: TrafficFlow) -> object:
    return flow.priority.or_none(), flow.traffic_class.or_none() if flow.goes_by == "dscp" else None
