"""Rails: the ports of fabric NICs."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown, first_known
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.netdev import Netdev, physical_below, stack_below
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevice, RdmaPort
from hostcheck.rules.finding import Unchecked, unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Nic, unseen_devices
from hostcheck.rules.views.topology.roles import Roles

RDMA_MTUS = (4096, 2048, 1024, 512, 256)
ROCE_HEADER_BYTES = 96


class Rail(NamedTuple):
    """One RDMA port of a fabric NIC."""

    nic: Nic
    device: RdmaDevice
    port: RdmaPort
    netdev: Netdev | None
    members: tuple[Netdev, ...]  # the physical ports below it: several in a bond
    mtu: Fact[int]
    is_mtu_derived: bool  # from its interface's, and not asked of verbs
    switch: str | None  # as "leaf-0 port Ethernet27", where LLDP knows

    @property
    def is_active(self) -> bool:
        return self.port.state.or_none() == "ACTIVE" or self.port.is_asked_about

    @property
    def far_end(self) -> str:
        return self.switch or "its switch port"

    @property
    def ids(self) -> tuple[str, ...]:
        return self.nic.ids

    def __str__(self) -> str:
        return self.nic.name if len(self.nic.ports) == 1 else f"{self.nic.name}:{self.port.number}"


class ActiveRail(Rail):
    """A rail whose port is up."""


class RoceRail(ActiveRail):
    """An active rail on Ethernet."""


class Rails(NamedTuple):
    """A host's rails."""

    all: tuple[Rail, ...]
    unseen: tuple[Unchecked, ...]  # NICs that may be rails too

    @property
    def active(self) -> list[Rail]:
        return [rail for rail in self.all if rail.is_active]

    @property
    def roce(self) -> list[Rail]:
        return [rail for rail in self.active if rail.port.link_layer.or_none() == ETHERNET and not rail.device.is_iwarp]


@view
def rails(host: Host, roles: Roles, policy: Policy) -> Rails:
    found = []
    for nic in roles.fabric:
        cabled = [port for port in nic.ports if port.state.or_none() != "DOWN"]
        found += [_rail(host, nic, nic.rdma, port) for port in cabled or nic.ports[:1] if nic.rdma]
    unseen = [Unchecked(nic.ids, str(nic), "a NIC's role takes the topology to tell") for nic in roles.doubtful]
    unseen += [Unchecked(nic.ids, str(nic), "the NIC has no RDMA device here") for nic in roles.idle if not nic.rdma]
    if policy.fabric_nics and not roles.fabric and host.rdma.or_none():
        unseen.append(Unchecked((), ", ".join(policy.fabric_nics), "[nics] fabric in the config matches no NIC here"))
    return Rails(tuple(found), tuple(unseen))


def _rail(host: Host, nic: Nic, device: RdmaDevice, port: RdmaPort) -> Rail:
    netdev = host.netdevs.get(port.netdev or "")
    members = tuple(physical_below(host.netdevs, netdev.name)) if netdev else ()
    mtu: Fact[int] = Unknown(f"the MTU of {nic}", "needs pyverbs or ibv_devinfo")
    if netdev and port.link_layer.or_none() == ETHERNET:
        mtu = netdev.mtu.map(lambda size: next(each for each in RDMA_MTUS if each + ROCE_HEADER_BYTES <= size))
    derived = mtu
    mtu = first_known(host.active_mtus.get((device.name, port.number), derived), lambda: port.mtu, lambda: derived)
    return Rail(
        nic, device, port, netdev, members, mtu, mtu is derived, switch_of(host, members[0].name) if members else None
    )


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
