from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, info
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth, Delta
from hostcheck.rules.views.fabric.rails import RoceRail

_FULL_SHARE = 0.7  # of the line rate. A rail that sends this much is not held back hard.
_LEAST_NOTIFICATIONS_PER_SECOND = 100
_PACKET_BYTES = 4096


@rule("roce-congestion", scope="network", commands=("run", "qos"), explained_by=["pfc-storm"])
def slowed(rail: RoceRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """Congestion control is slowing a rail severely.

    This is a note. Over 1% of the rail's packets cause a congestion notification (CNP), and it sends below 70% of its
    rate.
    """

    def rise(signal: str) -> Delta | None:
        deltas = growth.of(rail, signal)
        return max((delta.value for delta in deltas), key=lambda delta: delta.amount, default=None)

    notifications = rise("cnps_handled")
    if notifications and notifications.per_second < _LEAST_NOTIFICATIONS_PER_SECOND:
        return
    sent, packets = rise("sent_bytes"), rise("sent_packets")
    if not notifications or not sent:
        raise Unseen(str(rail), "the driver has no such counters")
    packet_count = packets.amount if packets and packets.amount else sent.amount / _PACKET_BYTES
    share = min(1, notifications.amount / max(1, packet_count))
    gbps = sent.per_second * 8e-9
    if share > policy.thresholds.congestion_share and gbps < _FULL_SHARE * rail.gbps.value:
        yield info(
            rail,
            "congestion control is slowing this rail, so collectives wait for it",
            evidence=[
                notifications,
                f"that is a notification for {share:.1%} of the packets that it sent",
                f"it sent {gbps:.0f} of {rail.gbps.value:g} Gb/s",
            ],
            fix="Look at the network. Either flows collide on the switches' uplinks, or many hosts send to one. "
            "Check the uplinks' load balancing and the switches' ECN thresholds.",
            peak=share,
        )
