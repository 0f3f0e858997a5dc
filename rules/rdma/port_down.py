from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.collectors.nic.rdma_records import INFINIBAND
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, shell, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.rails import Rail, switch_of
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles


@rule("rdma-port-down", scope="node", commands=("run", "qos"), explained_by=["device-missing"])
def down(rail: Rail, host: Host, placement: Placement, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A fabric NIC's port, or a member of its bond, is not up.

    NCCL passes over the port in silence, and its GPUs crowd onto other rails. An uncabled spare is no fault: a
    port counts as a rail if its siblings are rails, if it was one before, or if the config or `NCCL_IB_HCA`
    names it. Links get a grace period after boot.

    Where every NIC beside the GPUs is down, the server may stand alone. That is a note, unless they were rails
    before, `NCCL_IB_HCA` takes them, or they have IP addresses.
    """
    port = rail.port
    idle = [member for member in rail.members if len(rail.members) > 1 and not member.is_up.value]
    if port.state.value == "ACTIVE" and not idle:
        return
    if host.clock.is_booting(policy.thresholds.boot_grace_seconds):
        raise Unseen(str(rail), BOOTING)
    evidence = [fact for fact in (port.state, port.physical_state) if fact.known]
    gpus = [placed for placed in placement.gpus if placed.nic is rail.nic]
    if port.state.value == "ACTIVE":
        for member in idle:
            yield warning(
                rail,
                f"bond member {member.name} is down, so the rail has lost part of its bandwidth",
                evidence=[f"{member.is_up.origin}: not up", port.state],
                fix=f"Check the cable to {switch_of(host, member.name) or 'its switch port'}, and that the port is up:",
                commands=[shell("ip", "link", "set", member.name, "up")],
            )
    elif port.physical_state.or_none() == "LinkUp" and port.link_layer.or_none() == INFINIBAND:
        fix = "The cable is fine. Check that the fabric's subnet manager runs and reaches this port."
        what = "no subnet manager has set the port up"
        yield critical(rail, what, evidence=evidence, fix=fix, affects=gpus, scope="network")
    else:
        yield critical(
            rail,
            "the port is down",
            evidence=evidence,
            fix=f"Check the cable, the optics and {rail.far_end}. "
            "If it is unused on purpose, list it under [nics] other in the config.",
            commands=[shell("ip", "link", "set", port.netdev, "up")] if port.netdev else [],
            affects=gpus,
        )


@down.also()
def never_cabled(roles: Roles) -> Iterator[Finding | Unchecked]:
    for nic in roles.idle + roles.doubtful:
        if not nic.is_cabled:
            yield info(
                nic,
                "has no link, and nothing shows that it is meant to have one",
                evidence=[port.state for port in nic.ports],
                fix="Nothing, if it is not cabled on purpose. Else list it under [nics] fabric in the config.",
            )
    raise NotApplicable
