from collections.abc import Iterator, Mapping
from functools import partial

from hostcheck.collectors.fact import Unseen, derive, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.libraries import LIBRARIES, dotted
from hostcheck.collectors.nic.rdma_records import Gid
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, unchecked, warning
from hostcheck.rules.steps import show_addresses
from hostcheck.rules.views.fabric.gid_addresses import ip_of, is_self_assigned
from hostcheck.rules.views.fabric.rails import Rail, Rails, RoceRail
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.pods import ASK_FOR_NETWORKS, gids_of, may_open
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.transports.uses import LibraryUses

_ON_NODES_NETWORK = (
    "The pod has hostNetwork: true, so the node's rails need IP addresses. Or turn that off, attach each rail's "
    "network to the pod, and request its device under resources.limits."
)


@rule("roce-gid-invalid", scope="config", commands=("run", "nccl"), explained_by=["rdma-port-down"])
def unusable(
    rail: RoceRail, rails: Rails, setups: NcclSetups, uses: LibraryUses, host: Host
) -> Iterator[Finding | Unchecked]:
    """The GID (RDMA address) that NCCL or another library will use on a RoCE rail is empty, link-local or RoCE v1.

    Connections fail, or cannot cross a router and carry no DSCP. Usually the rail has no IP address, only a 169.254
    address unlike the other rails, or an outdated `NCCL_IB_GID_INDEX`. The index changes when addresses change, so do
    not set it for NCCL 2.21.5 and later, which find it themselves.

    On Kubernetes, each pod's GIDs are checked instead of the node's.
    """
    if rail.port.lacks_gid_table:
        yield _no_table(rail, host)
        return
    users = [each for each in setups.all if _may_take(rail, each, host)]
    users += [use.setup for use in uses.on_rdma if rail.nic in use.choice.nics]
    if not users:
        raise NotApplicable
    for setup in users:
        try:
            yield from _judge(rail, setup, host, rails)
        except Unseen as unseen:
            yield unchecked(rail, unseen)


def _may_take(rail: RoceRail, setup: NcclSetup, host: Host) -> bool:
    is_listed = parse_name_list(setup.settings.text(setup.variables.devices)).admits(rail.nic.name)
    return is_listed and may_open(rail.nic, setup, host)


def _judge(rail: RoceRail, setup: NcclSetup, host: Host, rails: Rails) -> Iterator[Finding]:
    if setup.environment.no_prediction is not None:
        require(setup.environment.no_prediction)
    is_elsewhere = rail.netdev is None and host.has_rdma_sysfs and not setup.environment.has_own_network
    if is_elsewhere and not setup.is_in_pod and not (setup.is_job and not rail.port.gids.value):
        raise Unseen(str(rail), "its interface is in another network namespace")
    table = gids_of(rail.nic, rail.port, setup, host)
    if any(each.type is None for each in table.values() if each.is_routable):
        raise Unseen(rail.port.gids.origin, "the GID's type cannot be read")
    index = choose_gid(table, "Ethernet", setup.settings, setup.environment.version)
    if (gid := table.get(index)) and gid.is_routable_v2:
        if is_self_assigned(gid) and not setup.is_in_pod and (sibling := _addressed_sibling(rails)):
            yield _self_assigned(rail, setup, index, sibling)
        return
    if (setup.is_in_pod or is_elsewhere) and not any(each.is_routable_v2 for each in table.values()):
        yield _no_gid_in_pod(rail, setup, host, rails)
    else:
        yield _finding(rail, setup, table, index)


def _no_gid_in_pod(rail: RoceRail, setup: NcclSetup, host: Host, rails: Rails) -> Finding:
    """Report a rail without a GID in a pod. A privileged pod sees all virtual functions, but can use only its own."""
    others = (each for each in map(RoceRail._make, rails.roce) if _may_take(each, setup, host))
    tables = {each.nic.name: derive("", partial(gids_of, each.nic, each.port, setup, host)) for each in others}
    usable = []
    for name, table in tables.items():
        if any(gid.is_routable_v2 for gid in table.assuming({}).values()):
            usable.append(name)
    evidence = ["no routable RoCE v2 GID belongs to an interface in its network namespace"]
    what = f"{setup.label or 'this environment'} has its RoCE device, but no IP address on it, and therefore no GID"
    if not usable:
        anywhere = "Give it the host's network, or an interface with an address on each rail. If this is a pod: "
        fix = ASK_FOR_NETWORKS if setup.is_in_pod else anywhere + ASK_FOR_NETWORKS
        if setup.pod and not setup.environment.has_own_network:
            fix = _ON_NODES_NETWORK
        return setup.graded(critical(rail, what, evidence=evidence, fix=fix, kind="no-address"))
    names = setup.variables
    setting = f"{names.devices}={names.exact_devices.format(','.join(usable))}"
    fix = (
        f"Limit {setup.environment.name} to the NICs that have an address: set {setting} {setup.where(names.devices)}."
    )
    # A job that has connected over the others never came to use this one.
    has_connected = any(
        pair.device in usable and pair.thread in rank.activity.threads.assuming(())
        for rank in host.processes.ranks
        if f"pid:{rank.pid}" in setup.ids
        for pair in host.processes.queue_pairs.assuming(())
    )
    return setup.graded((info if has_connected else warning)(rail, what, evidence=evidence, fix=fix, kind="no-address"))


def _given_addresses(rail: Rail) -> dict[int, Gid]:
    table = rail.port.gids.assuming({})
    return {index: gid for index, gid in table.items() if gid.is_routable_v2 and not is_self_assigned(gid)}


def _addressed_sibling(rails: Rails) -> str | None:
    """Describe another rail that has an assigned address. If all rails have self-assigned addresses, they work."""
    for other in rails.roce:
        given = _given_addresses(other)
        if given and not any(is_self_assigned(gid) for gid in other.port.gids.value.values()):
            return f"{other} has {ip_of(next(iter(given.values())))}"
    return None


def _self_assigned(rail: RoceRail, setup: NcclSetup, index: int, sibling: str) -> Finding:
    given, gid, names = _given_addresses(rail), rail.port.gids.value[index], setup.variables
    evidence = [f"{rail.port.gids.origin}/{index}: {gid}", sibling]
    command = show_addresses(gid.netdev or rail.port.netdev or "")
    if not given:
        what = "has only a self-assigned address, unlike the other rails"
        fix = "Find out why DHCP or the network settings gave it none. To see its current addresses:"
        return setup.graded(warning(rail, what, evidence=evidence, fix=fix, commands=[command], kind="self-assigned"))
    what = f"{setup.environment.name} will use GID {index}, which is a self-assigned address"
    evidence += [setup.setting_line(names.gid_index), *(f"usable: index {at}, {each}" for at, each in given.items())]
    fix = "Switch off link-local IPv4 for its interface in the host's network settings. To see its current addresses:"
    finding = warning(rail, what, evidence=evidence, fix=fix, commands=[command], kind="self-assigned")
    return setup.graded(finding, names.gid_index, names.address_family, names.address_range)


def _no_table(rail: RoceRail, host: Host) -> Finding | Unchecked:
    if rail.nic.pci and rail.nic.pci.has_virtual_functions.value and host.processes.is_node.assuming(True):
        return Unchecked(rail.ids, str(rail), "its virtual functions may be in pods' namespaces")
    is_switchdev = any(port.is_representor for port in rail.device.ports)
    return critical(
        rail.nic,
        "has no GID table, so it cannot carry RoCE",
        evidence=[rail.port.gids],
        fix="In switchdev mode a virtual function carries RoCE: create one, bind its driver and give it an address."
        if is_switchdev
        else "Turn RoCE on for this function: on ConnectX, that is devlink's parameter enable_roce.",
        kind="no-table",
    )


def _finding(rail: RoceRail, setup: NcclSetup, table: Mapping[int, Gid], index: int) -> Finding:
    gid, good = table.get(index), {at: each for at, each in table.items() if each.is_routable_v2}
    names, library = setup.variables, setup.environment.library
    evidence = [setup.setting_line(names.gid_index), f"{rail.port.gids.origin}/{index}: {gid or 'empty'}"]
    evidence += [f"usable: index {at}, {each}" for at, each in good.items()]
    make = warning if gid else critical
    if not good:
        command = show_addresses(rail.port.netdev or "")
        what = "has no IP address, and therefore no routable RoCE v2 GID"
        fix = "Give its interface an address in the host's network settings. To see its current addresses:"
        return setup.graded(make(rail, what, evidence=evidence, fix=fix, commands=[command], kind="no-address"))
    kind = (
        ("empty or not the pod's" if setup.is_in_pod else "empty")
        if not gid
        else "link-local"
        if not gid.is_routable
        else "RoCE v1"
    )
    what = f"{setup.environment.name} will use GID {index}, which is {kind}"
    if setup.pod:
        what = f"in {setup}, {what}"
    steps = []  # Only a removal is right for every rail.
    finder = f"{library.name} {dotted(library.finds_gid_since)}"
    if not library.finds_gid_since:
        best = min(good, key=lambda at: (not good[at].is_ipv4, at))
        fix = f"Set {names.gid_index}={best} {setup.where(names.gid_index)}."
    elif setup.environment.version < library.finds_gid_since:
        fix = f"Set {names.gid_index}={min(good)} {setup.where(names.gid_index)}, or use {finder} or later."
    elif setup.settings.integer(names.gid_index, -1) >= 0:
        fix = f"Remove {names.gid_index} {setup.where(names.gid_index)}: {finder} and later find the GID of each port."
        steps = setup.set_steps(names.gid_index)
    elif not any(each.is_ipv4 for each in good.values()):
        fix = f"The rail has only IPv6: set {names.address_family}=AF_INET6 {setup.where(names.address_family)}."
    else:
        fix = f"Correct or remove {names.address_family}, {names.address_range} and {names.roce_version}."
    fault = "wrong-index" if library in LIBRARIES else f"wrong-index-{library.key}"
    finding = make(rail, what, evidence=evidence, fix=fix, steps=steps, kind=fault)
    return setup.graded(finding, names.gid_index, *names.gid_filters)
