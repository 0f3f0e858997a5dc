"""Holds a rail's counters against limits."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact
from hostcheck.rules.finding import Unchecked, unchecked
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth, Delta
from hostcheck.rules.views.fabric.rails import Rail

ANY = 0.0


class Measured(NamedTuple):
    """The counters that passed their limits, and those that could not be judged."""

    over: list[Delta]
    gaps: list[Unchecked]


def measure(rail: Rail, growth: CounterGrowth, limits: Mapping[str, float]) -> Measured:
    """Compare a rail's counters with `limits`, which gives each signal's maximum per second."""
    deltas = growth.of(rail, *limits)
    over = [each.value for each in deltas if each.known and each.value.per_second > limits[each.value.meaning.signal]]
    return Measured(over, list(gaps_in(rail, deltas)))


def gaps_in(rail: Rail, deltas: list[Fact[Delta]]) -> Iterator[Unchecked]:
    if not deltas:
        yield Unchecked(rail.ids, str(rail), "the driver has no such counters")
    yield from (unchecked(rail, delta) for delta in deltas if not delta.known)
