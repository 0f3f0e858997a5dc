"""What an incast proves about PFC and ECN. The table is our inference from the counters' definitions."""

from collections.abc import Mapping
from typing import Literal

from hostcheck.rules.views.fabric.probed import Incast

Verdict = Literal[
    "not-congested",
    "lossy",
    "loss-despite-pfc",
    "marks-unseen",
    "no-marks",
    "marks",
    "no-notifications",
    "notifications-ignored",
    "notifications-received",
    "ecn-works",
]
_MOST_SHARE_WHEN_CONGESTED = 0.75  # of what the senders carry alone
_FEWEST_DATAGRAMS = 8
_FEWEST_LOSSES = 10  # Bit errors cost a healthy link at full rate a packet or two.


def verdict_of(incast: Incast) -> Verdict:
    """Return what the marks, notifications, pauses and losses at both ends show."""
    if not 0 < incast.together_gbps <= _MOST_SHARE_WHEN_CONGESTED * incast.alone_gbps:
        return "not-congested"
    if losses(incast) >= _FEWEST_LOSSES:
        return "loss-despite-pfc" if pauses_received(incast) else "lossy"
    if not incast.at_target.get("ecn_marked_packets") and not incast.marked_datagrams:
        datagrams_tell = incast.datagrams >= _FEWEST_DATAGRAMS and not any(
            nic.has_plain_datagrams for nic in incast.senders
        )
        return "no-marks" if "ecn_marked_packets" in incast.at_target or datagrams_tell else "marks-unseen"
    if "cnps_sent" not in incast.at_target or "cnps_handled" not in incast.at_senders:
        return "marks"
    if not incast.at_target["cnps_sent"]:
        return "no-notifications"
    if not incast.at_senders["cnps_handled"]:
        return "notifications-ignored"
    # A NIC that does not count ignored notifications counts every one that it receives as handled.
    return "ecn-works" if "cnps_ignored" in incast.at_senders else "notifications-received"


def losses(incast: Incast) -> float:
    """Return the signs of lost packets at both ends."""
    at_target = _total(incast.at_target, "out_of_sequence_packets", "discards")
    return at_target + _total(incast.at_senders, "sequence_errors")


def pauses_received(incast: Incast) -> bool:
    """Return whether the switch paused the senders."""
    return _total(incast.at_senders, "pause_frames_received", "pause_received_seconds") > 0


def pauses_sent(incast: Incast) -> bool:
    """Return whether the receiving NIC itself paused the switch."""
    return _total(incast.at_target, "pause_frames_sent", "pause_sent_seconds") > 0


def _total(rises: Mapping[str, float], *signals: str) -> float:
    return sum(rises.get(signal, 0) for signal in signals)
