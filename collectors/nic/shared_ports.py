"""RDMA devices that share a physical port: virtual functions, switchdev's ports, and the manager of XDR's planes."""

import re
from collections.abc import Sequence

from hostcheck.collectors.machine.pci import DEVICES, card_of
from hostcheck.collectors.nic.rdma_records import INFINIBAND, RdmaDevice, RdmaPort
from hostcheck.collectors.sources.base import Source


def with_shared_ports(source: Source, devices: Sequence[RdmaDevice]) -> list[RdmaDevice]:
    on_function: dict[str | None, list[RdmaDevice]] = {}
    for device in devices:
        on_function.setdefault(device.bdf, []).append(device)
    physical_ports: dict[str | None, tuple[str, ...]] = {}
    found = []
    for device in devices:
        if device.bdf and _manages_planes(device, on_function[device.bdf]):
            device = device._replace(manages_planes=True)
        elif device.bdf and len(device.ports) > 1 and any(port.lacks_gid_table for port in device.ports):
            functions = [device.bdf, *(each for each in _functions_of(source, device.bdf) if each not in on_function)]
            physical_ports[device.bdf] = uplinks = _uplinks(source, functions)
            device = device._replace(ports=_switchdev_ports(device.ports, uplinks))
        elif names := tuple(port.netdev for port in device.ports if port.netdev and not port.lacks_gid_table):
            physical_ports.setdefault(device.bdf, names)
        found.append(device)
    for function in {device.physical_function for device in devices} - physical_ports.keys():
        physical_ports[function] = _uplinks(source, [function]) if function else ()
    return [
        each._replace(physical_netdevs=physical_ports[each.physical_function]) if each.physical_function else each
        for each in found
    ]


def _manages_planes(device: RdmaDevice, neighbours: Sequence[RdmaDevice]) -> bool:
    """Return whether a device only manages XDR's planes.

    Without ib_uverbs no device has a verbs node, so the name decides.
    """
    if len(neighbours) < 2 or device.ports[0].link_layer.assuming(INFINIBAND) != INFINIBAND:
        return False
    is_passed_over = device.verbs_node.or_none() == "" and any(each.verbs_node.or_none() for each in neighbours)
    return is_passed_over or bool(re.fullmatch(r"smi\d+", device.name))


def _functions_of(source: Source, bdf: str) -> list[str]:
    """Return the physical functions of a device's card."""
    functions = source.listing(DEVICES, lambda name: card_of(name) == card_of(bdf)).assuming([])
    return [each for each in functions if source.link(f"{DEVICES}/{each}/physfn").absent]


def _uplinks(source: Source, functions: Sequence[str]) -> tuple[str, ...]:
    """Return the interfaces of physical ports, in their order.

    In switchdev they are "p0", and representors "pf0vf3".
    """
    found = []
    for function in functions:
        for name in source.listing(f"{DEVICES}/{function}/net").assuming([]):
            port = source.attribute(f"/sys/class/net/{name}/phys_port_name").assuming("")
            if "pf" not in port:
                found.append((port, name))
    return tuple(name for _, name in sorted(found))


def _switchdev_ports(ports: Sequence[RdmaPort], uplinks: Sequence[str]) -> tuple[RdmaPort, ...]:
    """Mark a switchdev device's representors and name its uplinks.

    Each function of the embedded switch has a run of ports, of which the last is its uplink.
    """
    if not all(port.lacks_gid_table for port in ports):
        return tuple(
            port._replace(netdev=None, is_representor=True) if port.lacks_gid_table else port for port in ports
        )
    named: dict[int, str | None] = {ports[-1].number: uplinks[-1] if uplinks else None}
    if uplinks and len(ports) % len(uplinks) == 0:
        run = len(ports) // len(uplinks)
        named = {port.number: name for port, name in zip(ports[run - 1 :: run], uplinks, strict=True)}
    return tuple(
        port._replace(netdev=named.get(port.number), is_representor=port.number not in named) for port in ports
    )
