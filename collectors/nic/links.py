"""The physical side of each link: its module, InfiniBand's error ratio, and why it is down."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Unknown
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.link_records import LinkReading, reading_of
from hostcheck.collectors.nic.netdev import Netdevs, ethernet_ports, physical_ports
from hostcheck.collectors.nic.queries.ethtool_netlink import LINK_STATE, MODULE
from hostcheck.collectors.nic.queries.mlxlink import MLXLINK_QUERY
from hostcheck.collectors.nic.rdma_records import ETHERNET, INFINIBAND, RdmaDevice, RdmaDevices
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.query import Query

# By `ethtool_link_ext_state` in Linux's `ethtool.h`, with a substate where that says more.
_WHY_DOWN: Mapping[tuple[int, ...], str] = {
    (0,): "autonegotiation failed",
    (0, 1): "nothing answers at the other end",
    (0, 4): "nothing answers at the other end, at the speed that is forced here",
    (0, 5): "the two ends have different FEC modes",
    (0, 6): "the two ends have no speed in common",
    (1,): "link training failed",
    (1, 4): "the other end signals a fault",
    (2,): "the two ends do not lock, as when their speeds or FEC modes differ",
    (3,): "the signal is bad",
    (3, 2): "the cable or port does not support the rate",
    (4,): "no cable is plugged in",
    (5,): "the cable is faulty",
    (5, 1): "the cable is not supported",
    (6,): "the module's memory cannot be read",
    (7,): "calibration failed",
    (8,): "the module needs more power than the port may give",
    (9,): "the module has overheated",
    (10,): "the module is not ready",
}


class Links(NamedTuple):
    readings: Mapping[str, Fact[LinkReading]]  # by physical netdev; mlxlink's by what it was given as the device
    why_down: Mapping[str, Fact[str]]  # by physical netdev


def read_links(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Links:
    ethernet = {netdev.name: device for device, _, netdev in ethernet_ports(rdma, netdevs)}
    unreadable = [name for name, device in ethernet.items() if source.live and _lacks_module_pages(source, device)]
    infiniband = [device.name for device in rdma.assuming(()) if _needs_mlxlink(device)]
    answers = _in_turn(source, MODULE, (name for name in ethernet if name not in unreadable))
    answers |= {name: Unknown(f"module {name}", "this kernel's driver cannot read its limits") for name in unreadable}
    for name, answer in _in_turn(source, MLXLINK_QUERY, infiniband).items():
        answers[name] = Unknown(answer.origin, "needs mlxlink or mstlink") if answer.absent else answer
    for name, answer in _from_texts(source).items():
        if name not in answers or answers[name].cause is Cause.NOT_CAPTURED:
            answers[name] = answer
    return Links(
        {name: answer.map_json(reading_of) for name, answer in answers.items()},
        {name: source.query(LINK_STATE, name).map_json(_why_down) for name in _down_netdevs(rdma, netdevs)},
    )


def _lacks_module_pages(source: Source, device: RdmaDevice) -> bool:
    """Return whether the driver cannot read a module's pages.

    Such a driver is not asked, because each attempt adds a line to the kernel log.
    """
    if not (until := driver_of(device.driver).no_module_pages_until) or not device.driver_version.absent:
        return False
    kernel = source.attribute("/proc/sys/kernel/osrelease")
    return kernel.map(lambda release: tuple(map(int, re.findall(r"\d+", release)[:2])) <= until).assuming(False)


def _needs_mlxlink(device: RdmaDevice) -> bool:
    is_physical = not (device.is_internal or device.manages_planes or device.physical_function)
    is_infiniband = any(port.link_layer.or_none() == INFINIBAND for port in device.ports)
    return is_physical and is_infiniband and device.driver in ("mlx5", None)


def _in_turn(source: Source, query: Query, names: Iterable[str]) -> dict[str, Fact[Any]]:
    """Run a slow query on each device.

    There may be time for only one, so the one that has waited longest goes first.
    """
    ages = {name: source.unrecorded().answer_age(query, name) for name in names}
    return {name: source.query(query, name) for name in sorted(ages, key=ages.__getitem__, reverse=True)}


def _from_texts(source: Source) -> dict[str, Fact[Any]]:
    files = [file for file in source.stored_commands() if file.startswith(("ethtool_-m_", "mlxlink_"))]
    if not files:
        return {}
    from hostcheck.collectors.nic.tools.ethtool_module import ETHTOOL_MODULE
    from hostcheck.collectors.nic.tools.mlxlink import MLXLINK

    asked = [(tool, arguments) for tool in (ETHTOOL_MODULE, MLXLINK) for arguments in map(tool.arguments_of, files)]
    return {arguments["netdev"]: source.stored(tool, **arguments) for tool, arguments in asked if arguments}


def _down_netdevs(rdma: Fact[RdmaDevices], netdevs: Netdevs) -> list[str]:
    ports = [(device, port) for device in rdma.assuming(()) for port in device.ports if not port.is_representor]
    below = [physical_ports(netdevs, *each) for each in ports if each[1].link_layer.or_none() == ETHERNET]
    return [netdev.name for members in below for netdev in members if netdev.is_up.or_none() is False]


def _why_down(state: list[int]) -> str:
    return _WHY_DOWN.get(tuple(state)) or _WHY_DOWN[state[0],]
