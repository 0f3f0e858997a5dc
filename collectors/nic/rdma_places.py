"""Ties RDMA devices that are known only from a tool's text to their interfaces and PCI addresses."""

import ipaddress

from hostcheck.collectors.machine.pci import addresses_in
from hostcheck.collectors.nic.interfaces import read_interfaces
from hostcheck.collectors.nic.rdma_records import INFINIBAND, Gid, RdmaDevice, RdmaPort
from hostcheck.collectors.sources.base import Source

_IPV4_PREFIX = bytes(10) + b"\xff\xff"
_LINK_LOCAL_PREFIX = b"\xfe\x80" + bytes(6)


def with_places(source: Source, devices: tuple[RdmaDevice, ...]) -> tuple[RdmaDevice, ...]:
    """Add interfaces and PCI addresses to the devices.

    A GID is an address of the port's interface, and that interface's sysfs link passes through the NIC.
    """
    owners: dict[bytes, str] = {}
    # A VLAN shares its parent's link-local address, and usually has the longer name.
    for interface in sorted(read_interfaces(source).assuming(()), key=lambda each: len(each.name)):
        for address in interface.addresses:
            owners.setdefault(_as_gid(address), interface.name)
    placed = []
    for device in devices:
        ports = tuple(_with_netdevs(port, owners) for port in device.ports)
        paths = [source.link(f"/sys/class/net/{port.netdev}").assuming("") for port in ports if port.netdev]
        bdf = next((found[-1] for found in map(addresses_in, paths) if found), device.bdf)
        placed.append(device._replace(ports=ports, bdf=bdf))
    return tuple(placed)


def _as_gid(address: str) -> bytes:
    try:
        packed = ipaddress.ip_interface(address).ip.packed
    except ValueError:
        return b""
    return packed if len(packed) == 16 else _IPV4_PREFIX + packed


def _with_netdevs(port: RdmaPort, owners: dict[bytes, str]) -> RdmaPort:
    def named(gid: Gid) -> Gid:
        return gid._replace(netdev=gid.netdev or owners.get(gid.address))

    if port.link_layer.or_none() == INFINIBAND:
        # IPoIB makes its link-local address of the port's GUID, with the universal/local bit set.
        guids = [gid.address[8:] for gid in port.gids.assuming({}).values()]
        names = [owners.get(_LINK_LOCAL_PREFIX + bytes([guid[0] | 2]) + guid[1:]) for guid in guids]
    else:
        port = port._replace(gids=port.gids.map(lambda gids: {index: named(gid) for index, gid in gids.items()}))
        names = [gid.netdev for gid in port.gids.assuming({}).values()]
    return port._replace(netdev=port.netdev or next(filter(None, names), None))
