from collections.abc import Iterator

from hostcheck.collectors.fact import Fact, Unseen, derive, require
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.traffic.routes import BUSY_SHARE, IDLE_SHARE

_QUEUE_PAIRS = "NCCL_IB_QPS_PER_CONNECTION"


@rule("roce-bond-idle", scope="config", explained_by=["rdma-port-down"])
def idle_member(rails: Rails, views: Views) -> Iterator[Finding | Unchecked]:
    """A bond member carries no traffic, or may carry none.

    This is a note. A queue pair uses one member, and NCCL opens one per connection unless `NCCL_IB_QPS_PER_CONNECTION`
    is set. Under load, the members' counters decide. Active-backup bonds are not checked.
    """
    require(views[Devices].all_nics_seen)
    bonds = _sharing_bonds(rails)
    for rail in bonds:
        loads = _loads(rail, views)
        if not loads.known:
            yield Unchecked(rail.ids, loads.origin, loads.why)
            continue
        busiest = max(loads.value.values())
        idle = [name for name, gbps in loads.value.items() if gbps < IDLE_SHARE * busiest]
        if idle and _is_busy(rail, loads):
            yield info(
                rail,
                "a member of the bond is idle while another is busy, so part of the bond's rate is unused",
                evidence=[f"{name} sent {gbps:.0f} Gb/s" for name, gbps in loads.value.items()],
                fix=f"Give each connection several queue pairs, for example with {_QUEUE_PAIRS}=4, and check that "
                "the bond's "
                "xmit_hash_policy is layer3+4.",
            )


@idle_member.also("run", "nccl")
def one_queue_pair(rails: Rails, setups: NcclSetups, views: Views) -> Iterator[Finding | Unchecked]:
    """Predict an idle member from NCCL's setting, for bonds with too little traffic to measure."""
    bonds = [rail for rail in _sharing_bonds(rails) if not _is_busy(rail, _loads(rail, views))]
    jobs = [setup for setup in setups.all if setup.is_job]
    for setup in (jobs or setups.all) if bonds else ():
        is_judged = setup.needs_network and setup.gpus and setup.environment.no_prediction is None
        if is_judged and setup.settings.integer(_QUEUE_PAIRS, 1) < 2:
            yield info(
                setup,
                f"each connection has one queue pair, so it may use only one port of {fold(map(str, bonds))}",
                evidence=[setup.setting_line(_QUEUE_PAIRS)],
                fix=f"Set {_QUEUE_PAIRS}=4 {setup.where(_QUEUE_PAIRS)}, and measure whether it helps.",
                kind="one-queue-pair",
            )._replace(scope=setup.scope)


def _sharing_bonds(rails: Rails) -> list[Rail]:
    """Return the bonds that send on several members at once. Raises NotApplicable if there is none."""
    bonds = []
    for rail in rails.roce:
        working = [member for member in rail.members if member.is_up.assuming(True)]
        if rail.netdev and rail.is_bond and len(working) > 1 and not rail.netdev.has_standby.value:
            bonds.append(rail)
    if not bonds:
        raise NotApplicable
    return bonds


def _loads(rail: Rail, views: Views) -> Fact[dict[str, float]]:
    """Return the Gb/s that each working member has sent since the earlier reading."""

    def gbps(netdev: str) -> float:
        if not (deltas := views[CounterGrowth].of_netdev(netdev, "priority_sent_bytes")):
            raise Unseen(netdev, "the driver has no such counters")
        return sum(delta.value.per_second for delta in deltas) * 8e-9

    return derive(str(rail), lambda: {member.name: gbps(member.name) for member in rail.members if member.is_up.value})


def _is_busy(rail: Rail, loads: Fact[dict[str, float]]) -> bool:
    return loads.known and max(loads.value.values()) > BUSY_SHARE * rail.gbps.value / len(loads.value)
