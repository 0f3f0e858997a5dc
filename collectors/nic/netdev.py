"""The network interfaces of RDMA ports, down to the physical ones."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Absent, Fact, Known, derive
from hostcheck.collectors.machine.pci import addresses_in
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevice, RdmaDevices, RdmaPort, ports_in_use
from hostcheck.collectors.sources.base import Source

CLASS = "/sys/class/net"
_IPV4 = "/proc/sys/net/ipv4/conf"


class Netdev(NamedTuple):
    name: str
    ifindex: Fact[int]
    mtu: Fact[int]
    is_up: Fact[bool]
    answers_arp_for_others: Fact[bool]
    kind: str  # "vlan", "bond" and so on; empty for a physical port
    lowers: tuple[str, ...]
    master: str | None  # its bond, bridge or VRF
    places: tuple[str, ...]  # the PCI devices on the way to it, from the root port down
    is_representor: bool
    gbps: Fact[float]  # read only of a port in a bond or bridge, whose RDMA device does not show it
    has_standby: Fact[bool]  # a bond that sends on one member at a time

    @property
    def bdf(self) -> str | None:
        return self.places[-1] if self.places else None


Netdevs = Mapping[str, Netdev]


def read_netdevs(source: Source, rdma: Fact[RdmaDevices]) -> Netdevs:
    ports = [port for device in rdma.assuming(()) for port in device.ports if not device.is_internal]
    pending = [port.netdev for port in ports]
    pending += [name for device in rdma.assuming(()) for name in device.physical_netdevs]
    pending += [
        gid.netdev for port in ports if port.link_layer.or_none() == ETHERNET for gid in port.gids.assuming({}).values()
    ]
    found: dict[str, Netdev] = {}
    while pending:
        if (name := pending.pop()) and name not in found:
            found[name] = _read_netdev(source, name)
            pending += found[name].lowers
    return found


def stack_below(netdevs: Netdevs, name: str) -> list[Netdev]:
    """Return an interface and all that it is built on, from the top down."""
    names = [name]
    for each in names:
        names += [lower for lower in netdevs[each].lowers if lower not in names]
    return [netdevs[each] for each in names]


def physical_below(netdevs: Netdevs, name: str) -> list[Netdev]:
    return [netdev for netdev in stack_below(netdevs, name) if not netdev.lowers]


def physical_ports(netdevs: Netdevs, device: RdmaDevice, port: RdmaPort) -> list[Netdev]:
    """Return the interfaces that an RDMA port's traffic leaves by. A virtual function uses its physical function's."""
    names = [name for name in device.physical_netdevs or [port.netdev] if name and name in netdevs]
    return [netdev for name in names for netdev in physical_below(netdevs, name)]


def ethernet_ports(rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Iterator[tuple[RdmaDevice, RdmaPort, Netdev]]:
    """Yield the physical Ethernet ports below the RDMA ports that are in use."""
    for device, port in ports_in_use(rdma):
        if port.link_layer.or_none() == ETHERNET:
            below = physical_ports(netdevs, device, port)
            yield from ((device, port, netdev) for netdev in below if not netdev.is_representor)


def _read_netdev(source: Source, name: str) -> Netdev:
    folder = f"{CLASS}/{name}"
    entries = source.listing(folder, lambda entry: entry.startswith("lower_") or entry in _MARKS).assuming([])
    lowers = [entry.removeprefix("lower_") for entry in entries if entry.startswith("lower_")]
    kind = source.text(f"{folder}/uevent").assuming("").partition("DEVTYPE=")[2].partition("\n")[0]
    if "bonding" in entries:
        kind, lowers = "bond", lowers or source.attribute(f"{folder}/bonding/slaves").assuming("").split()
    port_name = source.attribute(f"{folder}/phys_port_name").assuming("") if "phys_port_name" in entries else ""
    places = addresses_in(source.link(folder).assuming(""))
    mode = source.attribute(f"{folder}/bonding/mode").if_absent("") if kind == "bond" else Known("", folder)
    speed = source.number(f"{folder}/speed") if "master" in entries else Absent(folder)
    return Netdev(
        name=name,
        ifindex=source.number(f"{folder}/ifindex"),
        mtu=source.number(f"{folder}/mtu"),
        is_up=read_is_up(source, name),
        answers_arp_for_others=derive(f"{_IPV4}/{name}/arp_ignore", lambda: _answers_for_others(source, name)),
        kind=kind,
        lowers=tuple(lowers),
        master=source.link_name(f"{folder}/master").or_none() if "master" in entries else None,
        places=tuple(places),
        is_representor="pf" in port_name,
        gbps=speed.map(_gbps),
        has_standby=mode.map(lambda text: text.startswith("active-backup")),
    )


def _gbps(megabits: int) -> float:
    if not 0 < megabits < 10**9:  # -1 with no link
        raise ValueError(megabits)
    return megabits / 1000


_MARKS = ("bonding", "master", "phys_port_name")
_IS_UP = {"up": True, "unknown": True} | dict.fromkeys(
    ("down", "lowerlayerdown", "dormant", "notpresent", "testing"), False
)


def read_is_up(source: Source, name: str) -> Fact[bool]:
    return source.attribute(f"{CLASS}/{name}/operstate").map(_IS_UP.__getitem__)


def _answers_for_others(source: Source, name: str) -> bool:
    def setting(key: str) -> int:
        return max(source.number(f"{_IPV4}/{scope}/{key}").value for scope in ("all", name))

    return setting("arp_ignore") not in (1, 2, 8) and not setting("arp_filter")
