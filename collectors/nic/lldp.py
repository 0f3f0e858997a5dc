"""The switch and port at the other end of each cable."""

from collections.abc import Mapping

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.nic.tools.lldpctl import Neighbour, parse_lldp
from hostcheck.collectors.sources.base import Source

_USED = (".chassis.name=", ".chassis.mac=", ".port.ifname=", ".port.local=", ".port.descr=", ".port.mac=")


def read_neighbours(source: Source) -> Fact[Mapping[str, Neighbour]]:
    def keep(text: str) -> str:
        return "".join(line for line in text.splitlines(True) if any(key in line for key in _USED))

    return source.output("lldpctl", "-f", "keyvalue", keep=keep).map(parse_lldp)
