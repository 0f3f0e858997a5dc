from collections.abc import Iterator

from hostcheck.collectors.fact import Fact, Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.collectors.nic.rdma_records import ETHERNET, INFINIBAND
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import Stage, Step, by_hand, change_link
from hostcheck.rules.views.fabric.margin import loose_cables, why_down
from hostcheck.rules.views.fabric.rails import Leg, Rail, switch_of
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles


@rule("rdma-port-down", scope="node", commands=("run", "qos"), explained_by=["device-missing"])
def down(rail: Rail, host: Host, placement: Placement, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A fabric NIC's port, bond member or plane is down.

    NCCL silently skips the port, so its GPUs share other rails. The finding gives the cause if the driver or mlxlink
    knows it. Links get a grace period after boot.

    An uncabled spare is not flagged. A port counts as a rail if similar ports are rails, if it was one before, or if
    the config or `NCCL_IB_HCA` names it. If all NICs next to the GPUs are down, with no IP address or other sign of
    use, the server may be standalone, so this is a note.
    """
    port = rail.port
    idle = [leg for leg in rail.legs if not leg.is_up.value] if port.state.value == "ACTIVE" else []
    if port.state.value == "ACTIVE" and not idle:
        return
    if host.clock.is_booting(policy.thresholds.boot_grace_seconds):
        raise Unseen(str(rail), BOOTING)
    evidence = [fact for fact in (port.state, port.physical_state) if fact.known]
    gpus = [placed for placed in placement.gpus if placed.nic is rail.nic]
    if port.state.value == "ACTIVE":
        is_cut_off = len(idle) == len(rail.legs)
        for leg in idle:
            why = _said(why_down(rail, host, leg.netdev)) if leg.netdev else []
            yield (critical if is_cut_off else warning)(
                rail,
                f"{leg.name} is down, so the rail has lost {'its link' if is_cut_off else 'part of its bandwidth'}",
                evidence=[f"{leg.is_up.origin}: not up", port.state, *why],
                fix=_fix_of(leg, host),
                commands=[_bring_up(leg.netdev)] if leg.netdev else [],
                steps=[by_hand()],
                affects=gpus if is_cut_off else (),
                kind="member",
                topics=[leg.name],
            )
    elif port.physical_state.or_none() == "LinkUp" and port.link_layer.or_none() == INFINIBAND:
        fix = "The cable is fine. Check that the fabric's subnet manager runs and reaches this port."
        what = "no subnet manager has activated the port"
        yield critical(rail, what, evidence=evidence, fix=fix, affects=gpus, scope="network", kind="no-subnet-manager")
    else:
        # An InfiniBand port's state comes from its firmware, whatever its interface does.
        names = [*(leg.netdev for leg in rail.legs if rail.physical and leg.is_up.or_none() is False), port.netdev]
        if port.link_layer.or_none() != ETHERNET:
            names = []
        cause = why_down(rail, host)
        yield critical(
            rail,
            f"the port is down: {cause.value}" if cause.known else "the port is down",
            evidence=[*evidence, *_said(cause)],
            fix=f"Check the cable, the optics and {rail.far_end}. "
            "If it is unused on purpose, list it under [nics] other in the config.",
            commands=[_bring_up(name) for name in names if name],
            steps=[by_hand()],
            affects=gpus,
        )


def _bring_up(netdev: str) -> Step:
    return change_link(Stage.LINKS, netdev, "ip", "link", "set", netdev, "up", drops_link=False)


def _said(why: Fact[str]) -> list[Fact[str]]:
    return [why] if why.known else []


def _fix_of(leg: Leg, host: Host) -> str:
    if not leg.netdev:
        return "Check the cable and optics, and this plane's switch."
    return f"Check the cable to {switch_of(host, leg.netdev) or 'its switch port'}, and that the port is up:"


@down.also()
def never_cabled(roles: Roles) -> Iterator[Finding | Unchecked]:
    for nic in roles.idle + roles.doubtful:
        if not nic.is_cabled:
            yield info(
                nic,
                "has no link, and nothing shows that it is meant to have one",
                evidence=[port.state for port in nic.ports],
                fix="Nothing to do if it is unused. If it should be a rail, list it under [nics] fabric in the config.",
                kind="never-cabled",
            )
    raise NotApplicable


@down.also()
def down_in_a_text(host: Host) -> Iterator[Finding | Unchecked]:
    for cable in loose_cables(host):
        if (reading := cable.reading.or_none()) and reading.is_up is False:
            yield critical(
                cable,
                f"the port is down: {reading.why_down}" if reading.why_down else "the port is down",
                evidence=[f"{cable.reading.origin}: its state is not Active"],
                fix="Check the cable, the optics and its switch port.",
            )
    raise NotApplicable
