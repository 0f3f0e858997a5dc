"""Rails: the ports of fabric NICs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown, derive, first_known
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.netdev import Netdev, physical_ports, stack_below
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevice, RdmaPort
from hostcheck.rules.finding import Ref, Unchecked, refs_named, unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Nic, unseen_devices
from hostcheck.rules.views.topology.roles import Roles

RDMA_MTUS = (4096, 2048, 1024, 512, 256)
ROCE_HEADER_BYTES = 96


class Leg(NamedTuple):
    """A link that a rail depends on, and that can be down while its RDMA port shows as active."""

    name: str  # as "bond member eth1" or "plane 3"
    is_up: Fact[bool]
    netdev: str | None = None


class Rail(NamedTuple):
    """One RDMA port of a fabric NIC."""

    nic: Nic
    device: RdmaDevice
    port: RdmaPort
    netdev: Netdev | None
    members: tuple[Netdev, ...]  # the physical ports below it: several in a bond or with planes
    mtu: Fact[int]
    is_mtu_derived: bool  # from its interface's, and not asked of verbs
    switch: str | None  # as "leaf-0 port Ethernet27", where LLDP knows
    legs: tuple[Leg, ...] = ()
    physical: RdmaDevice | None = None  # of a virtual function, its physical function's

    @property
    def is_bond(self) -> bool:
        return self.netdev is not None and self.netdev.kind == "bond"

    @property
    def gbps(self) -> Fact[float]:
        """The line rate of the whole rail. A bond's port shows one member's."""

        def of_bond(bond: Netdev) -> float:
            rates = [first_known(each.gbps, lambda: self.port.gbps).value for each in self.members if each.is_up.value]
            return max(rates, default=0) if bond.has_standby.value else sum(rates)

        if (bond := self.netdev) and self.is_bond and len(self.members) > 1:
            return derive(f"the members of {bond.name}", lambda: of_bond(bond))
        return self.port.gbps

    @property
    def is_active(self) -> bool:
        return self.port.state.or_none() == "ACTIVE" or self.port.is_asked_about

    @property
    def far_end(self) -> str:
        return self.switch or "its switch port"

    @property
    def ids(self) -> tuple[str, ...]:
        return self.nic.ids

    @property
    def refs(self) -> tuple[Ref, ...]:
        """On a NIC with several ports, the port is a topic, so that each port's fault has an id of its own."""
        port = [Ref("topic", str(self))] if len(self.nic.ports) > 1 else []
        return (*refs_named(self.ids), *port)

    def __str__(self) -> str:
        return self.nic.name if len(self.nic.ports) == 1 else f"{self.nic.name}:{self.port.number}"


class ActiveRail(Rail):
    """A rail whose port is up."""


class RoceRail(ActiveRail):
    """An active rail on Ethernet."""


class Rails:
    """A host's rails."""

    def __init__(self, found: Sequence[Rail], unseen: Sequence[Unchecked]) -> None:
        self.all = tuple(found)
        self.unseen = tuple(unseen)  # NICs that may be rails too
        self.active = [rail for rail in found if rail.is_active]
        on_ethernet = (rail for rail in self.active if rail.port.link_layer.or_none() == ETHERNET)
        self.roce = [rail for rail in on_ethernet if not rail.device.is_iwarp]
        self.siblings = _one_per_port(found)  # to compare a rail with: a card's virtual functions count as one


@view
def rails(host: Host, roles: Roles, policy: Policy) -> Rails:
    found = []
    on_function: dict[str | None, list[RdmaDevice]] = {}
    for device in host.rdma.assuming(()):
        on_function.setdefault(device.bdf, []).append(device)
    cabled = Counter((nic.model, port.number) for nic in roles.fabric for port in nic.ports if _has_link(port))
    models = Counter(nic.model for nic in roles.fabric)
    for nic in roles.fabric:
        # A port with no link is a spare, unless it is a plane's uplink or most equal NICs use theirs.
        has_planes = nic.rdma is not None and any(port.is_representor for port in nic.rdma.ports)
        ports = [
            p for p in nic.ports if _has_link(p) or has_planes or cabled[nic.model, p.number] * 2 > models[nic.model]
        ]
        found += [_rail(host, nic, nic.rdma, port, on_function) for port in ports or nic.ports[:1] if nic.rdma]
    unseen = [Unchecked(nic.ids, str(nic), "without the topology, a NIC's role is not known") for nic in roles.doubtful]
    unseen += [Unchecked(nic.ids, str(nic), "the NIC has no RDMA device here") for nic in roles.idle if not nic.rdma]
    unseen += [
        Unchecked(nic.ids, str(nic), "Slingshot's ports are not read") for nic in roles.fabric if nic.is_slingshot
    ]
    if policy.fabric_nics and not roles.fabric and host.rdma.or_none():
        unseen.append(Unchecked((), ", ".join(policy.fabric_nics), "[nics] fabric in the config matches no NIC here"))
    return Rails(found, unseen)


def _one_per_port(rails: Sequence[Rail]) -> tuple[Rail, ...]:
    chosen: dict[tuple[str, int], Rail] = {}
    for rail in rails:
        port = (rail.device.physical_function or rail.device.name, rail.port.number)
        if port not in chosen or (rail.is_active and not chosen[port].is_active):
            chosen[port] = rail
    return tuple(chosen.values())


def _has_link(port: RdmaPort) -> bool:
    return port.state.or_none() != "DOWN"


def _rail(
    host: Host, nic: Nic, device: RdmaDevice, port: RdmaPort, on_function: Mapping[str | None, list[RdmaDevice]]
) -> Rail:
    netdev = host.netdevs.get(port.netdev or "")
    members = tuple(physical_ports(host.netdevs, device, port))
    mtu: Fact[int] = Unknown(f"the MTU of {nic}", "needs pyverbs or ibv_devinfo")
    if netdev and port.link_layer.or_none() == ETHERNET:
        mtu = netdev.mtu.map(lambda size: next(each for each in RDMA_MTUS if each + ROCE_HEADER_BYTES <= size))
    derived = mtu
    mtu = next(
        (each for each in (host.active_mtus.active_mtu(device.name, port.number), port.mtu) if each.known), derived
    )
    switch = switch_of(host, members[0].name) if members else None
    parents = on_function.get(device.physical_function, []) if device.physical_function else []
    physical = next((each for each in parents if not each.manages_planes), None)
    rail = Rail(nic, device, port, netdev, members, mtu, mtu is derived, switch, physical=physical)
    return rail._replace(legs=tuple(_legs(rail, parents or on_function[device.bdf])))


def _legs(rail: Rail, devices_of_card: Sequence[RdmaDevice]) -> Iterator[Leg]:
    for manager in devices_of_card:
        if manager.manages_planes and len(rail.nic.ports) == 1:
            yield from (Leg(f"plane {port.number}", _has_carrier(port)) for port in manager.ports)
    is_on_ethernet = rail.port.link_layer.or_none() == ETHERNET
    if len(rail.members) < 2 and not (rail.device.physical_netdevs and is_on_ethernet):
        return
    uplinks = {port.netdev: port for port in rail.physical.ports} if rail.physical else {}
    for member in rail.members:
        is_up = member.is_up
        if member.name in uplinks and not _has_link(uplinks[member.name]):
            is_up = _has_carrier(uplinks[member.name])
        yield Leg(f"{'bond member' if rail.is_bond else 'physical port'} {member.name}", is_up, member.name)


def _has_carrier(port: RdmaPort) -> Fact[bool]:
    return port.state.map("DOWN".__ne__)


def switch_of(host: Host, netdev: str) -> str | None:
    neighbour = host.neighbours.assuming({}).get(netdev)
    return neighbour and neighbour.switch + (f" port {neighbour.port}" if neighbour.port else "")


def is_tagged(host: Host, netdev: str) -> bool:
    return netdev in host.netdevs and any(each.kind == "vlan" for each in stack_below(host.netdevs, netdev))


@subjects
def each_rail(host: Host, rails: Rails) -> Iterator[Rail | Unchecked]:
    yield from unseen_devices(host.rdma.map(bool))
    yield from rails.unseen
    yield from rails.all


@subjects
def each_active_rail(host: Host, rails: Rails) -> Iterator[ActiveRail | Unchecked]:
    for rail in each_rail(host, rails):
        if isinstance(rail, Unchecked):
            yield rail
        elif rail.is_active:
            yield ActiveRail(*rail)
        elif not rail.port.state.known:
            yield unchecked(rail, rail.port.state)


@subjects
def each_roce_rail(host: Host, rails: Rails) -> Iterator[RoceRail | Unchecked]:
    for rail in each_active_rail(host, rails):
        if isinstance(rail, Unchecked):
            yield rail
        elif not rail.port.link_layer.known:
            yield unchecked(rail, rail.port.link_layer)
        elif rail.port.link_layer.value == ETHERNET and not rail.device.is_iwarp:
            yield RoceRail(*rail)
