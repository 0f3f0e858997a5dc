from collections.abc import Iterator

from hostcheck.collectors.fact import Cause, require
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import by_hand
from hostcheck.rules.views.fabric.both_ends import other_ports, protect, right_priority, switch_line
from hostcheck.rules.views.fabric.lossless import SET_BY_SWITCH, USUAL_PRIORITY, RocePort, RocePorts, pfc_line, spoken
from hostcheck.rules.views.fabric.qos_steps import class_steps
from hostcheck.rules.views.topology.devices import Devices


@rule("pfc-disabled", scope="config", commands=("run", "qos"), explained_by=["pfc-global-pause"])
def no_pfc(port: RocePort, ports: RocePorts, policy: Policy, devices: Devices) -> Iterator[Finding | Unchecked]:
    """A RoCE rail has no priority flow control (PFC), but should.

    Congestion then drops packets, and RDMA resends a whole window for each. Without `[roce] mode`, a rail is flagged if
    other rails have PFC, or if it has factory settings (PCP trust and global pause). If all rails trust DSCP and have
    no PFC, hostcheck assumes that this is intended. Two directly cabled hosts need no PFC.
    """
    if policy.roce_mode == "lossy":
        raise NotApplicable
    qos = port.qos
    if qos.pfc.value:
        return
    evidence = [pfc_line(port)]
    wanted = usual(each.qos.pfc for each in ports.with_pfc)
    # Beside a switch that has none, the rails with PFC are the odd ones.
    if port.is_lossy_at_both_ends and not other_ports(port, ports).lossless:
        wanted = None
    if wanted:
        what = "PFC is off, unlike on the other rails, so congestion drops packets"
        evidence.append(f"{fold(map(str, ports.with_pfc))} have it on {spoken(wanted)}")
    elif policy.roce_mode != "auto":
        what = f"PFC is off, though the config declares the fabric {policy.roce_mode}"
    elif port.switch.is_a_host:
        return
    elif port.was_never_classified and qos.pause.known and qos.pause.value.is_on:
        if sign := _sign_of_a_direct_cable(port, devices):
            what = "PFC is off and global pause is on, which is right for a cable that goes straight to another host"
            fix = 'Without a switch, do nothing. With one, set [roce] mode = "lossless" to get the commands.'
            yield info(port, what, evidence=[*evidence, f"no switch sent LLDP, and {sign}"], fix=fix, kind="no-switch")
            return
        what = "QoS was never set up: PFC is off, DSCP is not trusted, and global pause is on (factory settings)"
        trust = "trust pcp" if qos.trust.known else "no DSCP entry"
        evidence += [f"{qos.trust.origin}: {trust}", str(qos.pause)]
    else:
        if port.was_never_classified:
            fix = 'If the fabric is lossy by design, set [roce] mode = "lossy" in the config.'
            if not port.switch.has_spoken:
                yield info(port, "PFC is off, and DSCP is not trusted", evidence=evidence, fix=fix)
            require(qos.pause)
        return
    if port.is_set_by_switch:
        yield warning(port, what, evidence=evidence, fix=SET_BY_SWITCH.format(port.rail.far_end))
        return
    if qos.is_firmware_managed.or_none():
        evidence.append("DCBX is controlled by the firmware, so the switch can overwrite what is set here")
    if port.switch.has_spoken:
        evidence.append(switch_line(port))
    if (right := right_priority(port, ports)) is not None:
        remedy = protect(port, right, ports)
        yield warning(port, what, evidence=evidence, fix=remedy.advice, commands=remedy.commands, steps=remedy.steps)
        return
    where = "here and on the switch" if port.switch.has_spoken else "to match the switch"
    known = [flow.traffic_class.value >> 5 for flow in port.flows if flow.traffic_class.or_none()]
    wanted = wanted or tuple(port.priorities if qos.trust.or_none() == "dscp" else known[:1]) or (USUAL_PRIORITY,)
    switch_steps = [by_hand(f"On {port.switch}, turn PFC on for {spoken(wanted)}.")] if port.switch.has_spoken else []
    yield warning(
        port,
        what,
        evidence=evidence,
        fix=f"Turn PFC on {where}, and make the change persistent. The link drops for a moment:",
        commands=port.protecting_commands(wanted, ports.with_pfc),
        steps=[*([] if ports.with_pfc else class_steps(port, wanted[0])), *switch_steps],
    )


def _sign_of_a_direct_cable(port: RocePort, devices: Devices) -> str | None:
    """Return what suggests that the port is cabled to another host, where LLDP does not tell."""
    if port.switch.name or port.switch.pfc.known:
        return None
    if any(gpu.is_gb10 for gpu in devices.gpus):
        return "GB10 machines are usually cabled to each other"
    addresses = [gid for gid in port.rail.port.gids.assuming({}).values() if gid.is_ipv4]
    if addresses and all(gid.address[12:14] == bytes((169, 254)) for gid in addresses):
        return "the port has only a self-assigned address"
    return None


@no_pfc.also()
def no_buffer(port: RocePort, policy: Policy) -> Iterator[Finding | Unchecked]:
    # Many drivers manage their buffers themselves, and report none.
    if policy.roce_mode == "lossy" or not any(sizes := port.qos.buffers.assuming(())):
        raise NotApplicable
    if starved := [priority for priority in port.priorities if priority in port.qos.pfc.value and not sizes[priority]]:
        yield warning(
            port,
            f"PFC is on, but {spoken(starved)} has a receive buffer of size 0",
            evidence=[f"{port.qos.buffers.origin}: bytes by priority {list(sizes)}"],
            fix="Map the priority to a buffer that has a size, with `mlnx_qos --prio2buffer` or `dcb buffer set`.",
            kind="no-buffer",
        )


@no_pfc.also()
def no_pause_frames(port: RocePort, ports: RocePorts, policy: Policy) -> Iterator[Finding | Unchecked]:
    """Check that pause is on, for drivers that show PFC as pause. Without it they send no PFC frames."""
    pause, priorities = port.qos.pause, port.qos.pfc.assuming(())
    if policy.roce_mode == "lossy" or not priorities or not driver_of(port.rail.device.driver).shows_pfc_as_pause:
        raise NotApplicable
    if pause.known and not pause.value.is_on:
        is_on_elsewhere = any(each.qos.pause.cause is Cause.EITHER_PAUSE for each in ports.with_pfc)
        is_wanted = policy.roce_mode != "auto" or is_on_elsewhere
        yield (warning if is_wanted else info)(
            port,
            f"PFC is set for {spoken(priorities)}, but the port's pause frames are off",
            evidence=[pfc_line(port), pause],
            fix="Turn them on, if the switch has PFC, and make the change persistent:",
            commands=port.commands(pfc=priorities),
            kind="no-pause-frames",
        )
