from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.netdev import stack_below
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.steps import Stage, change_link
from hostcheck.rules.views.fabric.lossless import RocePorts
from hostcheck.rules.views.fabric.rails import RDMA_MTUS, ROCE_HEADER_BYTES, Rails, RoceRail

_JUMBO = 9000


@rule("roce-mtu", scope="config", commands=("run", "qos"), explained_by=["rdma-port-down"])
def small_mtu(rail: RoceRail, rails: Rails, ports: RocePorts, host: Host) -> Iterator[Finding | Unchecked]:
    """A rail's RDMA MTU is smaller than the other rails', or too large for its switch port.

    Small packets cost bandwidth, and some NCCL releases fail if the two ends differ. An interface MTU of 1500 gives an
    RDMA MTU of 1024, and 4200 gives 4096. If all rails are small, this is a note.

    The switch's maximum frame size, read from LLDP, must be at least 96 bytes above the RDMA MTU, or large messages
    time out.
    """
    mtu = rail.mtu.value
    best = max(rails.roce, key=lambda each: each.mtu.assuming(0))
    evidence = [rail.netdev.mtu] if rail.netdev and rail.netdev.mtu.known else []
    if not rail.is_mtu_derived:
        evidence.insert(0, rail.mtu)
    wanted = best.netdev.mtu.assuming(_JUMBO) if best.netdev and mtu < best.mtu.value else _JUMBO
    commands = [
        change_link(Stage.MTU, name, "ip", "link", "set", name, "mtu", wanted) for name in _to_raise(rail, host, wanted)
    ]
    switches = [port.switch for port in ports.all if port.rail.port is rail.port]
    if mtu < best.mtu.value:
        first = "".join(f"First raise it on {each}. " for each in switches if not each.carries(best.mtu.value))
        what = f"the RDMA MTU is {mtu}, but the other rails have {best.mtu.value}"
        fix = f"{first}Raise it{' here' if first else ''}, and make the change persistent:"
        if first:  # If the host's MTU is raised before the switch's, the slow rail starts to drop packets.
            commands = [step.as_manual() for step in commands]
        yield warning(rail, what, evidence=evidence, fix=fix, commands=commands)
    elif mtu < RDMA_MTUS[0] and all(each.carries(RDMA_MTUS[0]) for each in switches):
        what = f"the RDMA MTU is {mtu}, but {RDMA_MTUS[0]} would be faster"
        yield info(
            rail,
            what,
            evidence=evidence,
            fix="If the switches and all peers allow it, raise the MTU:",
            commands=commands,
        )


def _to_raise(rail: RoceRail, host: Host, wanted: int) -> list[str]:
    """Return the interfaces to change, parents first, because a VLAN's MTU cannot exceed its parent's.

    A bond raises the MTU of its members itself.
    """
    own = rail.port.netdev
    if own is None or own not in host.netdevs:
        return [own] if own else []
    stack = stack_below(host.netdevs, own)
    members = {name for each in stack if each.kind == "bond" for name in each.lowers}
    physical = [each for each in rail.members if each not in stack]  # below a virtual function
    below = [each for each in (*physical, *reversed(stack[1:])) if each.name not in members]
    return [*(each.name for each in below if each.mtu.assuming(wanted) < wanted), own]


@small_mtu.also()
def too_large_for_the_switch(rail: RoceRail, ports: RocePorts) -> Iterator[Finding | Unchecked]:
    told = [port for port in ports.all if port.switch.frame_bytes]
    own = [port for port in told if port.rail.port is rail.port]
    if not own:
        raise NotApplicable
    mtu = rail.mtu.value
    for port in own:
        if port.switch.carries(mtu):
            continue
        room = max(each.switch.frame_bytes or 0 for each in told)
        if room >= mtu + ROCE_HEADER_BYTES:
            fix = f"On {port.switch}, raise the maximum frame size to {room}, as on the other rails."
        else:
            where = port.switch if len(ports.siblings) == 1 else "the switch ports of this host's rails"
            fix = f"On {where}, raise the maximum frame size to {mtu + ROCE_HEADER_BYTES} or more; 9216 is usual."
        yield warning(
            port,
            f"RDMA packets of {mtu} bytes do not fit its switch port, which drops them",
            evidence=[f"LLDP from {port.switch}: the maximum frame size is {port.switch.frame_bytes} bytes"],
            fix=fix,
            scope="network",
            kind="switch",
        )
