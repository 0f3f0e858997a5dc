"""The counters of rails as metrics, under names that are the same for every vendor."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counter_names import ETHTOOL, HARDWARE, MEANINGS, NETDEV, PORT
from hostcheck.collectors.nic.counters import Readings
from hostcheck.outputs.metrics.series import Metric, Series
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.rails import Rails

_HELP = {
    "ack_timeouts": "Requests that were sent again because no acknowledgement came.",
    "buffer_overruns": "Times that the receive buffer overran for several flow control periods.",
    "cnps_handled": "Congestion notifications that the NIC took in.",
    "cnps_ignored": "Congestion notifications that the NIC ignored.",
    "cnps_sent": "Congestion notifications that the NIC sent.",
    "crc_errors": "Frames received with a bad checksum.",
    "discards": "Received packets dropped for want of buffer.",
    "ecn_marked_packets": "RoCE packets received with a congestion mark.",
    "fec_corrected_errors": "Received bits that FEC corrected.",
    "fec_lane_errors": "Received bits that FEC corrected, by lane.",
    "impaired_connections": "Times that an EFA connection was impaired, and its rate cut.",
    "integrity_errors": "Times that physical errors passed the link's threshold.",
    "link_downs": "Times that the link went down.",
    "link_recoveries": "Times that the link retrained without going down.",
    "out_of_sequence_packets": "Packets received out of order.",
    "path_timeouts": "Times that EFA traffic timed out and took another path.",
    "pause_frames_received": "Pause frames from the switch.",
    "pause_frames_sent": "Pause frames to the switch.",
    "pause_received_seconds": "Time that the switch held the NIC paused.",
    "pause_sent_seconds": "Time that the NIC held the switch paused.",
    "pause_storm_errors": "Times that the NIC stalled so long that it stopped sending pauses.",
    "pause_storm_warnings": "Times that the NIC sent pauses for longer than its warning level.",
    "pcie_read_stall_seconds": "Seconds in which the NIC's PCIe reads were often stalled.",
    "pcie_recoveries": "Times that the NIC retrained its PCIe link after a framing or CRC error.",
    "pcie_write_stall_seconds": "Seconds in which the NIC's PCIe writes were often stalled.",
    "pcs_errors": "Symbol errors that FEC did not correct.",
    "priority_sent_bytes": "Data of any kind sent on a priority.",
    "receive_drops": "Packets that EFA received and dropped.",
    "receive_errors": "Packets received with an error.",
    "received_bytes": "RDMA data received.",
    "received_packets": "RDMA packets received.",
    "retransmitted_packets": "Packets that EFA sent again.",
    "retries_exceeded": "Requests that failed after their last retry.",
    "roce_discards": "Received RoCE packets that were dropped.",
    "sent_bytes": "RDMA data sent.",
    "sent_packets": "RDMA packets sent.",
    "sequence_errors": "Times that a peer reported a gap in the packets.",
    "slow_restarts": "Times that RoCE fell back to a slow start.",
    "symbol_errors": "Minor errors on the link's lanes.",
    "transmit_discards": "Packets not sent because the port was down or congested.",
    "unresponsive_peers": "Times that an EFA peer stopped answering.",
    "wire_bytes": "All that came in on the wire, idle symbols too.",
}
_NOT_EXPORTED = {"rdma_sent_bytes"}  # sent_bytes has the same
_SIGNALS = sorted({meaning.signal for meaning in MEANINGS.values()} - _NOT_EXPORTED)
COUNTERS = {
    signal: Metric(f"hostcheck_port_{signal}_total", _HELP.get(signal, f"The port's {signal.replace('_', ' ')}."))
    for signal in _SIGNALS
}
# Where several counters measure one thing, the first stands for it: the specification's, a vendor's, the carrier's.
_RANKS = {name: rank for rank, name in enumerate({**PORT, **HARDWARE, **ETHTOOL, **NETDEV})}


def counter_series(views: Views) -> Iterator[Series]:
    counters = views[Host].counters
    for rail in views[Rails].all:
        nic, port = rail.nic.name, rail.port.number
        members = {member.name: _amounts(counters.netdevs.get(member.name, {})) for member in rail.members}
        own = _amounts(counters.ports.get((nic, port), {}))
        of_members = set().union(*members.values())
        own = {key: amount for key, amount in own.items() if key not in of_members}
        for netdev, amounts in ((None, own), *members.items()):
            for (signal, priority, lane), amount in amounts.items():
                yield COUNTERS[signal](amount, nic=nic, port=port, netdev=netdev, priority=priority, lane=lane)


def _amounts(readings: Readings) -> dict[tuple[str, int | None, int | None], float | None]:
    """No other counter stands in for one that is unreadable: the step between the two would look like a burst."""
    amounts: dict[tuple[str, int | None, int | None], float | None] = {}
    for name in sorted(readings, key=_RANKS.__getitem__):
        (signal, scale, ceiling, priority, lane), count = MEANINGS[name], readings[name].or_none()
        if signal in COUNTERS:
            # A saturated counter would show a rate of zero.
            amount = None if count is None or count == ceiling else round(count * scale, 6)
            amounts.setdefault((signal, priority, lane), amount)
    return amounts
