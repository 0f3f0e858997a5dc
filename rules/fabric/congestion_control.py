from collections.abc import Iterator, Mapping

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fabric.probed import FabricProbe, Incast, Nics
from hostcheck.rules.views.fabric.probed_incast import Verdict, pauses_received, pauses_sent, verdict_of

_MOST_QUOTED = 3
_GAPS: dict[Verdict, str] = {
    "not-congested": "the port did not become congested, so the incast proves nothing",
    "marks-unseen": "these NICs do not show ECN marks",
    "marks": "the switch marks packets, but these NICs do not count the notifications",
    "notifications-received": "the senders receive notifications, but these NICs do not show whether they slow down",
}
_FAULTS: dict[Verdict, tuple[str, str]] = {
    "lossy": (
        "the job's priority is lossy: a congested port drops packets, and the senders are not paused",
        "Turn on PFC for the job's priority on the switches, and check with `hostcheck qos` that the hosts use it.",
    ),
    "loss-despite-pfc": (
        "a congested port loses packets although the senders are paused",
        "Check that every hop has PFC and enough PFC headroom. Also check this NIC's discard counters.",
    ),
    "no-marks": (
        "a congested port marks no packet with ECN, so queues fill or PFC pauses the link, and other traffic waits",
        "Turn on ECN marking for the job's queue on the switches, with a threshold below that of PFC.",
    ),
    "no-notifications": (
        "the NIC receives ECN marks, but sends no congestion notification, so the senders do not slow down",
        "Turn on ECN for the job's priority on this host. `hostcheck fix` there prints the commands.",
    ),
    "notifications-ignored": (
        "the NIC's congestion notifications are ignored or lost, so the senders do not slow down",
        "Check with `hostcheck qos` that the senders have ECN on, and that the switches pass the notifications' DSCP.",
    ),
}


@rule("fabric-congestion-control", scope="network", commands=("probe --hosts",))
def congestion_control(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    """PFC or ECN did not work while several hosts sent to one port (an incast).

    This needs `probe --incast`, RoCE, three hosts, and senders that are fast alone but slowed together. The verdict
    comes from the ECN marks, notifications, pauses and losses at both ends; see probe.md. Silence this rule on a fabric
    that is lossy by design, or uses adaptive routing or another congestion control.
    """
    if probe.incasts is None:
        raise NotApplicable
    tested = {incast.target for incast in probe.incasts}
    if skipped := [nic for nic in probe.nics if nic not in tested]:
        why = "an incast needs RoCE, and three hosts that reach their full speed on the rail"
        yield Unchecked(Nics(skipped).ids, str(Nics(skipped)), why)
    groups: dict[tuple[Verdict, int], list[Incast]] = {}
    for incast in probe.incasts:
        groups.setdefault((verdict_of(incast), incast.target.rail), []).append(incast)
    for (verdict, _), incasts in groups.items():
        nics = Nics([incast.target for incast in incasts])
        if verdict in _GAPS:
            yield Unchecked(nics.ids, str(nics), _GAPS[verdict])
        elif verdict in _FAULTS:
            what, fix = _FAULTS[verdict]
            yield warning(nics, what, evidence=map(_describe, incasts[:_MOST_QUOTED]), fix=fix, kind=verdict)


def _describe(incast: Incast) -> str:
    def count(rises: Mapping[str, float], signal: str, words: str) -> list[str]:
        return [f"{rises[signal]:,.0f} {words}"] if signal in rises else []

    parts = [
        f"{incast.marked_datagrams} of {incast.datagrams} test packets marked",
        *count(incast.at_target, "ecn_marked_packets", "ECN marks"),
        *count(incast.at_target, "cnps_sent", "notifications sent"),
        *count(incast.at_senders, "cnps_handled", "handled"),
        *count(incast.at_senders, "sequence_errors", "sequence errors"),
    ]
    if incast.at_senders.get("cnps_ignored"):
        parts.append("the senders ignored notifications")
    if pauses_received(incast):
        parts.append("the senders were paused")
    if pauses_sent(incast):
        parts.append("the receiver sent pauses, so its own host is slow")
    rates = f"{incast.together_gbps:.4g} Gb/s together, {incast.alone_gbps:.4g} alone"
    return f"{len(incast.senders)} senders to {incast.target} ({rates}): {', '.join(parts)}"
