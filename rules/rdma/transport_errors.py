from collections.abc import Iterator

from hostcheck.collectors.fact import Unknown
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.lossless import RocePorts
from hostcheck.rules.views.fabric.rails import ActiveRail

_LEAST_SEQUENCE_ERRORS = 100  # a job's teardown leaves a few
# These limits are per second. EFA leaves a congested path by timing out, so a few of each are normal.
_MOST_PATH_TIMEOUTS, _MOST_IMPAIRMENTS = 10, 1
_LOSSES = {"sequence_errors": "sent_packets", "out_of_sequence_packets": "received_packets"}


@rule(
    "rdma-transport-errors",
    scope="network",
    explained_by=["rdma-port-down", "rdma-link-flapping", "rdma-link-errors", "pfc-storm", "roce-lossless-drops"],
    is_event=True,
)
def losing_packets(
    rail: ActiveRail, growth: CounterGrowth, ports: RocePorts, policy: Policy
) -> Iterator[Finding | Unchecked]:
    """A rail's acknowledgements time out or its connections fail, because packets are lost outside this host.

    Each timeout stalls a connection. Sequence errors are normal on a lossy fabric, so they count only with PFC and
    known packet counts. EFA retransmits by design, so there the rule flags an unresponsive peer, or more than 10
    timeouts a second.
    """
    limits = policy.thresholds
    allowed = {
        "ack_timeouts": limits.ack_timeouts_per_second,
        "slow_restarts": limits.slow_restarts_per_second,
        "transmit_discards": limits.transmit_discards_per_second,
        "retries_exceeded": ANY,
        "path_timeouts": _MOST_PATH_TIMEOUTS,
        "unresponsive_peers": ANY,
        "impaired_connections": _MOST_IMPAIRMENTS,
    }
    own = [port.qos.pfc for port in ports.all if port.rail.nic is rail.nic]
    if not own and rail.port.link_layer.assuming(ETHERNET) == ETHERNET:
        own = [Unknown(str(rail), "its QoS is not shown")]
    if any(pfc.assuming(True) for pfc in own):
        for losses, packets in _LOSSES.items():
            counted = growth.of(rail, packets)
            rates = [delta.value.per_second for delta in counted if delta.known]
            if rates and any(pfc.or_none() for pfc in own):
                allowed[losses] = max(max(rates) * limits.sequence_error_share, _LEAST_SEQUENCE_ERRORS / growth.seconds)
            elif any(not delta.known or delta.value.raw for delta in growth.of(rail, losses)):
                yield from (unchecked(rail, fact) for fact in (*own, *counted) if not fact.known)
    over, gaps = measure(rail, growth, allowed)
    yield from gaps
    if over:
        yield warning(
            rail,
            "packets are being lost in the network, or a peer does not answer",
            evidence=over,
            fix=f"Look for drops on {rail.far_end} and further into the network. "
            "Also check the hosts that this one talks to.",
        )
