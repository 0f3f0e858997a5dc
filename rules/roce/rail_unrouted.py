from collections.abc import Iterator

from hostcheck.collectors.fact import Cause, Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.rdma_records import ETHERNET, Gid
from hostcheck.collectors.nic.routes import Routes
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, info
from hostcheck.rules.views.fabric.gid_addresses import ip_of, is_self_assigned
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import TransportChoices

_CROSS_NIC, _BY_SUBNET = "NCCL_CROSS_NIC", "NCCL_IB_SUBNET_AWARE_ROUTING"


@rule("roce-rail-unrouted", scope="config", commands=("run", "nccl"))
def unrouted(setup: NcclSetup, rails: Rails, choices: TransportChoices, host: Host) -> Iterator[Finding | Unchecked]:
    """RoCE rails are in separate subnets with no route between them.

    Connections across rails time out in `ibv_modify_qp`. NCCL prefers to stay on one rail, so this is a note. A route
    must use the rail's own interface. `NCCL_CROSS_NIC=0` clears the note, as does `NCCL_IB_SUBNET_AWARE_ROUTING=1` from
    NCCL 2.30.7.
    """
    require(host.rdma)
    routes = host.routes
    if len(rails.roce) < 2 or routes.absent or routes.cause is Cause.NOT_CAPTURED:
        raise NotApplicable
    if setup.environment.has_own_network or choices.of(setup).transport.or_none() == "socket":
        raise NotApplicable
    settings = setup.settings
    follows_subnets = settings.integer(_BY_SUBNET, 0) and setup.environment.version >= (2, 30, 7)
    if not settings.integer(_CROSS_NIC, 2) or follows_subnets:
        return
    gids = list(_addressed(rails, setup))
    missing = [(rail, gid, far) for rail, gid in gids if (far := _beyond_routes(gid, gids, routes.value))]
    if missing:
        rail, gid, far = missing[0]
        tables = "" if routes.value.has_every_table else "; only the main table is in this input"
        example = f"no route through {gid.netdev} leads from {ip_of(gid)} ({rail}) to {ip_of(far)}"
        finding = info(
            Named(fold(str(rail) for rail, _, _ in missing)),
            f"no route to the other rails' subnets, and nothing keeps {setup.environment.name} on one rail",
            evidence=[f"{routes.origin}: {example}{tables}", setup.setting_line(_CROSS_NIC)],
            fix="If the switches route between the rails, give each rail a route to the others through its own "
            "gateway. "
            f"If they do not, set {_CROSS_NIC}=0 {setup.where(_CROSS_NIC)}.",
            affects=[rail for rail, _, _ in missing],
        )
        yield setup.graded(finding)


def _addressed(rails: Rails, setup: NcclSetup) -> Iterator[tuple[Rail, Gid]]:
    """Yield each rail that NCCL uses, with its GID. `roce-gid-invalid` reports the rails without a usable GID."""
    listed = parse_name_list(setup.settings.text("NCCL_IB_HCA"), setup.environment.version)
    for rail in rails.roce:
        if not listed.admits(rail.nic.name, rail.port.number):
            continue
        table = rail.port.gids.if_absent({}).value
        gid = table.get(choose_gid(table, ETHERNET, setup.settings, setup.environment.version))
        if gid and gid.is_routable_v2 and not is_self_assigned(gid):
            yield rail, gid._replace(netdev=gid.netdev or rail.port.netdev)


def _beyond_routes(own: Gid, gids: list[tuple[Rail, Gid]], routes: Routes) -> Gid | None:
    """Return another rail's GID that this rail has no route to. Peers use the same or nearby subnets."""
    import ipaddress

    if not own.netdev or not (own.is_ipv4 or routes.has_every_table):
        raise Unseen(str(own), "the routes of its interface cannot be seen")
    try:
        networks = [ipaddress.ip_network(each, strict=False) for each in routes.destinations.get(own.netdev, ())]
    except ValueError:
        raise Unseen(f"the routes of {own.netdev}", Cause.MALFORMED) from None
    others = (gid for _, gid in gids if gid.is_ipv4 == own.is_ipv4 and gid.netdev != own.netdev)
    for gid in others:
        if not any(ipaddress.ip_address(ip_of(gid)) in network for network in networks):
            return gid
    return None
