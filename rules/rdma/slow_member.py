"""A bond's RDMA port shows one member's rate, and so hides another that is slow."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.rdma.rate_degraded import slow_port
from hostcheck.rules.views.fabric.rails import ActiveRail, switch_of


@slow_port.also()
def slow_member(rail: ActiveRail, host: Host) -> Iterator[Finding | Unchecked]:
    members = [member for member in rail.members if member.is_up.or_none() and not member.gbps.absent]
    if len(members) < 2:
        raise NotApplicable
    best = max(member.gbps.value for member in members)
    for member in members:
        if member.gbps.value < best:
            yield warning(
                rail,
                f"its port {member.name} runs at {member.gbps.value:g} Gb/s, but another port of the bond runs at "
                f"{best:g}",
                evidence=[f"{each.gbps.origin}: {each.gbps.value:g} Gb/s" for each in members],
                fix="Reseat or replace the cable and optics, and check the speed set on "
                f"{switch_of(host, member.name) or 'its switch port'}.",
                kind="member",
                topics=[member.name],
            )
