"""With no spec sheet, what is right is what the siblings have."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from hostcheck.collectors.fact import Fact

T = TypeVar("T", bound=Hashable)


def usual(facts: Iterable[Fact[T]]) -> T | None:
    """The most common known value; in a tie, the highest."""
    counts: Counter[Any] = Counter(fact.value for fact in facts if fact.known)
    return max(counts, key=lambda value: (counts[value], value), default=None)
