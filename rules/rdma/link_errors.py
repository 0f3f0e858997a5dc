from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.boot_totals import UNDATED, outstanding_totals
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.rails import ActiveRail, Rails
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.kernel_events import KernelEvents
from hostcheck.rules.views.topology.roles import Roles

_MANY = {
    **dict.fromkeys(("symbol_errors", "receive_errors", "pcs_errors", "crc_errors"), 100),
    **dict.fromkeys(("integrity_errors", "buffer_overruns", "link_recoveries"), 10),
}


@rule("rdma-link-errors", scope="node", explained_by=["rdma-port-down"], is_event=True)
def damaged(rail: ActiveRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail's CRC or symbol errors are rising.

    Each costs a retransmission, and the link may soon fail. Bits that FEC corrected do not count. On a first run, a
    total since boot that is ten times the other rails' is a note. In a pasted kernel log, a cable error is an alarm.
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
        peak = max(delta.per_second for delta in over)
        yield warning(
            rail, "the link is corrupting packets, which must be sent again", evidence=over, fix=_fix(rail), peak=peak
        )


@damaged.also()
def damaged_since_boot(rail: ActiveRail, host: Host, rails: Rails, history: History) -> Iterator[Finding]:
    if history.is_first_run and (totals := list(outstanding_totals(host, rail, rails, _MANY))):
        what = "the link has corrupted far more packets than the other rails"
        yield info(rail, what, evidence=totals, fix=f"{_fix(rail)} {UNDATED}", kind="since-boot")
    raise NotApplicable


@damaged.also()
def cable_errors_in_the_log(host: Host, events: KernelEvents, roles: Roles, devices: Devices) -> Iterator[Finding]:
    for nic, logged in events.of_nics("cable", host, devices, roles):
        yield warning(
            nic,
            "the NIC reports a faulty cable or optic",
            evidence=[f"kernel log: {event}" for event in logged[-3:]],
            fix="Reseat or replace it. "
            "If the log names heat or power, check the airflow and that the card supports this module.",
            kind="cable",
        )
    raise NotApplicable


def _fix(rail: ActiveRail) -> str:
    where = f"the cable or optic to {rail.far_end}"
    return f"These errors arise on the wire. Clean, reseat or replace {where}."
