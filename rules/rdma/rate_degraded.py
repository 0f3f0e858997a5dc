from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.siblings import usual
from hostcheck.rules.views.fabric.rails import ActiveRail, Rails
from hostcheck.rules.views.topology.roles import best_rate_before


@rule("rdma-rate-degraded", scope="node", explained_by=["rdma-port-down"])
def slow_port(rail: ActiveRail, rails: Rails, history: History, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail's link is slower than the other rails, than before, or than `[expect] gbps`.

    The slowest rail limits every collective. `hostcheck ack rdma-rate-degraded` accepts an intended change. If all
    rails are slower than their cards and cables allow, this is a note.
    """
    rate, layer = rail.port.gbps.value, rail.port.link_layer.value
    alike = [
        each
        for each in rails.siblings
        if each.is_active and (each.port.link_layer.or_none(), len(each.members) > 1) == (layer, len(rail.members) > 1)
    ]
    # Identical NICs can all reach the rate of the fastest one, even if most of them are slow.
    make = (rail.nic.model, rail.device.board.or_none())
    equals = [each for each in alike if rail.nic.model and (each.nic.model, each.device.board.or_none()) == make]
    siblings = max([usual(each.port.gbps for each in alike) or rate, *(each.port.gbps.assuming(0) for each in equals)])
    before = best_rate_before(rail.nic, history.devices)
    if rate < siblings or (rail.nic.gbps or rate) < before:
        compared = f"but other rails run at {siblings:g}" if rate < siblings else f"but ran at {before:g} before"
        yield warning(
            rail,
            f"the link runs at {rate:g} Gb/s, {compared}",
            evidence=[rail.port.gbps],
            fix=f"Reseat or replace the cable and optics, and check the speed set on {rail.far_end}.",
        )
    elif policy.expected_gbps and rail.gbps.value < policy.expected_gbps and all(leg.is_up.value for leg in rail.legs):
        yield warning(
            rail,
            f"the link runs at {rail.gbps.value:g} Gb/s, but the config expects {policy.expected_gbps:g}",
            evidence=[rail.gbps],
            fix="No rail is faster, so check the speed set on the switch ports and NICs, and the cables' rating.",
        )
