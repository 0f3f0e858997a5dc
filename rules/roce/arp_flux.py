from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.steps import (
    by_hand,
    set_sysctl,
)
from hostcheck.rules.views.fabric.rails import Rails, RoceRail
from hostcheck.rules.views.fabric.subnets import RailSubnets


@rule("roce-arp-flux", scope="config")
def wrong_rail_answers(rail: RoceRail, rails: Rails, subnets: RailSubnets, host: Host) -> Iterator[Finding | Unchecked]:
    """Rails share an IPv4 subnet, and answer ARP for each other.

    Peers then learn the wrong MAC address, and send RDMA packets to the wrong NIC. Rails in separate VRFs are not
    flagged.
    """
    if len(rails.roce) < 2:
        raise NotApplicable
    if rail.netdev is None:
        raise Unseen(str(rail), "its interface cannot be seen")
    for name, sharing in subnets.shared.get(str(rail), ()):
        if (answers := host.netdevs[name].answers_arp_for_others).value:
            conf = f"net/ipv4/conf/{name}"
            yield warning(
                rail,
                "answers ARP for the other rails in its subnet, so RDMA packets can reach the wrong NIC",
                evidence=[f"{sharing} share a subnet", f"{answers.origin} and arp_filter are 0"],
                fix="Route each rail by its source address. "
                "Make it answer only for its own address, and save that in /etc/sysctl.d:",
                commands=[set_sysctl(f"{conf}/arp_ignore=1", f"{conf}/arp_announce=2", device=name)],
                steps=[
                    by_hand("In the network settings, route each rail by its source address, if that is not done yet.")
                ],
            )
