"""The switch and port at the other end of each cable, as lldpd or hostcheck's own listener heard them."""

from collections.abc import Mapping

from hostcheck.collectors.fact import NOT_NEEDED, Fact, Known
from hostcheck.collectors.nic.netdev import Netdevs, ethernet_ports
from hostcheck.collectors.nic.queries.heard import HEARD
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL, Neighbour, parse_lldp
from hostcheck.collectors.sources.base import Source


def read_neighbours(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Fact[Mapping[str, Neighbour]]:
    if not any(ethernet_ports(rdma, netdevs)):
        return NOT_NEEDED
    by_lldpd = source.tool(LLDPCTL)
    found = dict(by_lldpd.assuming({}))
    # A port that has just gone down is included, so that its finding can name the switch.
    for name in (netdev.name for netdev in netdevs.values() if not netdev.lowers and not netdev.is_representor):
        own = source.query(HEARD, name).map_json(parse_lldp).assuming({}).get(name)
        if own and (name not in found or own.standing > found[name].standing):
            found[name] = own
    return Known(found, "LLDP") if found else by_lldpd
