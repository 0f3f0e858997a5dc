"""The routes that leave by the RDMA ports' interfaces."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Cause, Fact
from hostcheck.collectors.nic.netdev import Netdevs
from hostcheck.collectors.nic.queries.routes import ROUTES
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevices, ports_in_use
from hostcheck.collectors.sources.base import Source


class Routes(NamedTuple):
    destinations: Mapping[str, list[str]]  # by interface, as "198.18.0.0/16"
    has_every_table: bool = True  # else only the main one, and only IPv4


def read_routes(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Fact[Routes]:
    if sum(port.link_layer.or_none() == ETHERNET for _, port in ports_in_use(rdma)) < 2:
        return NOT_NEEDED
    indexes = {0, *(netdev.ifindex.value for netdev in netdevs.values() if netdev.ifindex.known)}

    def from_answer(answer: Any) -> Routes:
        def of(index: int) -> list[str]:
            return [str(destination) for each, destination in answer if each in (index, 0)]

        return Routes({name: of(netdev.ifindex.value) for name, netdev in netdevs.items()})

    asked = source.query_part(ROUTES, lambda answer: [route for route in answer if route[0] in indexes])
    if asked.cause is not Cause.NOT_CAPTURED:
        return asked.map_json(from_answer)
    from hostcheck.collectors.nic.tools.ip_route import IP_ROUTES

    if (listed := source.stored(IP_ROUTES)).cause is not Cause.NOT_CAPTURED:
        return listed.map(Routes)
    return source.text("/proc/net/route", _as_ip_prints).map(IP_ROUTES.parse).map(lambda found: Routes(found, False))


def _as_ip_prints(table: str) -> str:
    """Convert the kernel's route table to the form of `ip route`.

    Masking would not recognize the kernel's little-endian addresses.
    """

    def line(row: re.Match[str]) -> str:
        network = ".".join(map(str, bytes.fromhex(row[2])[::-1]))
        return f"{network}/{int(row[3], 16).bit_count()} dev {row[1]}"

    return re.sub(r"(?m)^(\S+)\s+([0-9A-F]{8})(?:\s+\S+){5}\s+([0-9A-F]{8}).*", line, table)
