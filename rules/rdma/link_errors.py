from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.rails import ActiveRail


@rule("rdma-link-errors", scope="node", explained_by=["rdma-port-down"], is_event=True)
def damaged(rail: ActiveRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail's link is damaging packets: CRC or symbol errors that FEC did not repair are rising.

    Each one costs a retransmission, and they tend to come before a link fails. Bits that FEC corrected are
    normal, and are not read.
    """
    limits = policy.thresholds
    over, gaps = measure(
        rail,
        growth,
        dict.fromkeys(("symbol_errors", "receive_errors", "pcs_errors"), limits.symbol_errors_per_second)
        | dict.fromkeys(("integrity_errors", "buffer_overruns"), ANY)
        | {
            # One error in a short interval is not yet a rate.
            "crc_errors": limits.crc_errors_per_minute / min(growth.seconds, 60),
            "link_recoveries": limits.link_recoveries_per_minute / min(growth.seconds, 60),
        },
    )
    yield from gaps
    if over:
        yield warning(
            rail,
            "the link is damaging packets",
            evidence=over,
            fix=f"These errors arise on the wire, so look at the cable or optic to {rail.far_end}: clean, reseat or "
            "replace it.",
        )
