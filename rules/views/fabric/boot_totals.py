"""Totals since boot that stand far above the siblings'. They have no date, so they are notes for a first run."""

from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counter_names import MEANINGS, NETDEV
from hostcheck.rules.views.fabric.rails import Rail, Rails

UNDATED = "This total since boot may be old. If it keeps rising, a later run raises an alarm."
_TIMES_THE_SIBLINGS = 10


def stands_out(own: Fact[int], siblings: Sequence[Fact[int]], least: int) -> str | None:
    """Return a line of evidence if a total is far above the other devices' totals."""
    others = sorted(fact.value for fact in siblings if fact.known)
    if not own.known or not others:
        return None
    typical = others[(len(others) - 1) // 2]
    if own.value < max(least, typical * _TIMES_THE_SIBLINGS):
        return None
    return f"{own.origin} is {own.value:,} since boot, but typically {typical:,} on the others"


def outstanding_totals(host: Host, rail: Rail, rails: Rails, least: Mapping[str, int]) -> Iterator[str]:
    """Yield evidence for the rail's unusually high totals. `least` is the smallest total to report, by signal."""

    def totals(of: Rail) -> list[tuple[str, Fact[int]]]:
        readings = [host.counters.ports.get(((of.physical or of.device).name, of.port.number), {})]
        readings += [host.counters.netdevs.get(member.name, {}) for member in of.members]
        every = (item for each in readings for item in each.items())
        # The kernel's count of carrier losses includes each change of rings or MTU.
        return [(name, fact) for name, fact in every if MEANINGS[name].signal in least and name not in NETDEV]

    for name, own in totals(rail):
        if own.assuming(0) >= (floor := least[MEANINGS[name].signal]):
            others = (each for each in rails.active if str(each) != str(rail))
            siblings = [fact for each in others for other, fact in totals(each) if other == name]
            if evidence := stands_out(own, siblings, floor):
                yield evidence
