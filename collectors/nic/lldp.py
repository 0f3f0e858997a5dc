"""The switch and port at the other end of each cable."""

from collections.abc import Mapping

from hostcheck.collectors.fact import NOT_NEEDED, Fact
from hostcheck.collectors.nic.netdev import Netdevs, ethernet_ports
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL, Neighbour
from hostcheck.collectors.sources.base import Source


def read_neighbours(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Fact[Mapping[str, Neighbour]]:
    return source.tool(LLDPCTL) if any(ethernet_ports(rdma, netdevs)) else NOT_NEEDED
