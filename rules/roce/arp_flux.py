from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, shell, warning
from hostcheck.rules.views.fabric.rails import Rail, Rails, RoceRail


@rule("roce-arp-flux", scope="config")
def wrong_rail_answers(rail: RoceRail, rails: Rails, host: Host) -> Iterator[Finding | Unchecked]:
    """Rails share an IPv4 subnet, and any of them answers ARP for the others.

    A peer then learns the wrong MAC address, and its RDMA packets reach a NIC that has no such connection.
    Rails in separate subnets or VRFs are not flagged.
    """
    if len(rails.roce) < 2:
        raise NotApplicable
    if rail.netdev is None:
        raise Unseen(str(rail), "its interface cannot be seen")
    others = {subnet: each for each in rails.roce if str(each) != str(rail) for subnet in _subnets(each, host)}
    for subnet, name in _subnets(rail, host).items():
        if subnet in others and (answers := host.netdevs[name].answers_arp_for_others).value:
            sharing = fold(str(each) for each in rails.roce if subnet in _subnets(each, host))
            conf = f"net/ipv4/conf/{name}"
            yield warning(
                rail,
                "answers ARP for the other rails in its subnet",
                evidence=[f"{sharing} share a subnet", f"{answers.origin} and arp_filter are 0"],
                fix="Make it answer only for its own address, also in /etc/sysctl.d, and route each rail by source:",
                commands=[shell("sysctl", "-w", f"{conf}/arp_ignore=1", f"{conf}/arp_announce=2")],
            )


def _subnets(rail: Rail, host: Host) -> dict[object, str]:
    """The rail's IPv4 networks, each within its VRF, and the interface that is in each."""
    names = {rail.port.netdev, *(gid.netdev for gid in rail.port.gids.assuming({}).values())} & host.netdevs.keys()
    found: dict[object, str] = {}
    for interface in (each for each in host.nccl.interfaces.value if each.name in names):
        for address, _, length in (each.partition("/") for each in interface.addresses if ":" not in each):
            network = int.from_bytes(bytes(map(int, address.split("."))), "big") >> 32 - int(length or 32)
            found[network, length, host.netdevs[interface.name].master] = interface.name
    return found
