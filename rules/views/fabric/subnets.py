"""The IPv4 networks that RoCE rails are in."""

from functools import cached_property
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.rules.inputs import view
from hostcheck.rules.views.fabric.rails import Rails


class SharedSubnet(NamedTuple):
    """A network that several rails are in, as one of them sees it."""

    interface: str  # its own in that network
    rails: str  # all of them, folded


class RailSubnets:
    """Which rails share a network, each network within its VRF."""

    def __init__(self, host: Host, rails: Rails) -> None:
        self._host, self._rails = host, rails

    @cached_property
    def shared(self) -> dict[str, list[SharedSubnet]]:
        """The subnets that each rail shares with other rails. Raises Unseen without the host's addresses."""
        members: dict[object, dict[str, str]] = {}
        for rail in self._rails.roce:
            names = (rail.port.netdev, *(gid.netdev for gid in rail.port.gids.assuming({}).values()))
            for name in dict.fromkeys(filter(None, names)):
                for network in self._networks.get(name, ()):
                    members.setdefault(network, {})[str(rail)] = name
        found: dict[str, list[SharedSubnet]] = {}
        for interfaces in members.values():
            if len(interfaces) < 2:
                continue
            folded = fold(interfaces)
            for rail_name, interface in interfaces.items():
                found.setdefault(rail_name, []).append(SharedSubnet(interface, folded))
        return found

    @cached_property
    def _networks(self) -> dict[str, list[object]]:
        netdevs = self._host.netdevs
        found: dict[str, list[object]] = {}
        for interface in self._host.nccl.interfaces.value:
            if interface.name not in netdevs:
                continue
            for address, _, length in (each.partition("/") for each in interface.addresses if ":" not in each):
                network = int.from_bytes(bytes(map(int, address.split("."))), "big") >> 32 - int(length or 32)
                found.setdefault(interface.name, []).append((network, length, netdevs[interface.name].master))
        return found


@view
def rail_subnets(host: Host, rails: Rails) -> RailSubnets:
    return RailSubnets(host, rails)
