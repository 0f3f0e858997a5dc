from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.rails import RoceRail

_RECEIVED, _SENT = "pause_received_seconds", "pause_sent_seconds"


@rule("pfc-storm", scope="network", commands=("run", "qos"), is_event=True)
def paused(rail: RoceRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail is paused for much of the time: 5% is a warning, and 50% is critical.

    Received pauses mean congestion in the network. Sent pauses mean that this host cannot accept data fast enough,
    which also slows other hosts. Short pauses are normal with PFC, so the rule measures time, not frames.
    """
    limits = policy.thresholds
    over, gaps = measure(rail, growth, dict.fromkeys((_RECEIVED, _SENT), limits.pause_warning_share))
    yield from gaps
    stalled = measure(rail, growth, dict.fromkeys(("pause_storm_warnings", "pause_storm_errors"), ANY)).over
    received = [delta for delta in over if delta.meaning.signal == _RECEIVED]
    sent = [delta for delta in over if delta.meaning.signal == _SENT]
    if sent or stalled:
        share = min(1, max((delta.per_second for delta in sent), default=0))
        stalls = dict.fromkeys(("pcie_read_stall_seconds", "pcie_write_stall_seconds"), limits.pcie_stall_share)
        yield (critical if share >= limits.pause_storm_share else warning)(
            rail,
            f"this host paused the switch {share:.0%} of the time"
            if sent
            else "the NIC stalled while pausing the switch",
            evidence=sent + stalled + measure(rail, growth, stalls).over,
            fix="This host sends the pauses, because it cannot take data from the NIC fast enough. "
            "Check the NIC's PCIe link, "
            "ACS, the IOMMU and the load on memory.",
            scope="node",
            kind="sent",
            peak=share or None,
        )
    if received:
        share = min(1, max(delta.per_second for delta in received))
        yield (critical if share >= limits.pause_storm_share else warning)(
            rail,
            f"the switch paused this rail {share:.0%} of the time",
            evidence=received,
            fix=f"Look at the network: the pauses come from {rail.far_end}. Follow them to the congested port or the "
            "host that sends them, and check the switches' ECN thresholds.",
            kind="received",
            peak=share,
        )
