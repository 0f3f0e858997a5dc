"""Finds the hosts or ranks that differ from the rest in some value."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from typing import TypeVar

T = TypeVar("T")
V = TypeVar("V", bound=Hashable)
S = TypeVar("S", bound=Sized)


def group_by(items: Iterable[T], value_of: Callable[[T], V | None]) -> dict[V, list[T]]:
    """Group items by a value. An item whose value is not known does not differ, so it is left out."""
    groups: dict[V, list[T]] = {}
    for item in items:
        if (value := value_of(item)) is not None:
            groups.setdefault(value, []).append(item)
    return groups


def commonest_first(groups: Mapping[V, S], merit: Callable[[V], int] = lambda _: 0) -> dict[V, S]:
    """Sort groups by size. In a tie the value with more merit comes first, so that the worse off are the odd ones."""
    return {value: groups[value] for value in sorted(groups, key=lambda value: (-len(groups[value]), -merit(value)))}


def majority(counts: Counter[V]) -> V | None:
    """Return the value that has more than half of the counts, or None."""
    total = counts.total()
    return next((value for value, count in counts.items() if 2 * count > total), None)


def usual_value(groups: Mapping[V, Sized], merit: Callable[[V], int] = lambda _: 0) -> V | None:
    """Return the value of the largest group, or None in a tie that merit does not settle."""
    scores = {value: (len(members), merit(value)) for value, members in groups.items()}
    top = max(scores.values(), default=None)
    best = [value for value, score in scores.items() if score == top]
    return best[0] if len(best) == 1 else None
