from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.rails import ActiveRail


@rule("rdma-link-flapping", scope="node", explained_by=["rdma-port-down"], is_event=True)
def flapped(rail: ActiveRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail's link is up now, but went down since the last reading.

    Each drop stalls or ends the jobs on it. A reboot, a driver reload and a change of PFC also take a link
    down, and are not flagged.
    """
    over, gaps = measure(rail, growth, {"link_downs": ANY})
    yield from gaps
    if (downs := max((delta.raw for delta in over), default=0)) and downs >= policy.thresholds.link_downs:
        yield warning(
            rail,
            f"the link went down {'once' if downs == 1 else f'{downs} times'}",
            evidence=over,
            fix=f"Look at the cable and optics: reseat, clean or replace them. Then see the log of {rail.far_end}.",
        )
