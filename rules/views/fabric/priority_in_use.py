"""The priorities that a rail's RDMA bytes really took, by its counters."""

from collections.abc import Collection
from typing import NamedTuple

from hostcheck.rules.views.fabric.counter_growth import CounterGrowth, Delta
from hostcheck.rules.views.fabric.rails import Rail

_LEAST_BYTES = 1e9
_LEAST_SHARE = 0.2  # acknowledgements and NCCL's control messages may have a class of their own


class StrayBytes(NamedTuple):
    """RDMA traffic on other priorities than it should take."""

    priorities: list[int]
    share: float  # of the rail's RDMA bytes, at least
    counters: list[Delta]


def bytes_outside(priorities: Collection[int], rail: Rail, growth: CounterGrowth) -> StrayBytes | None:
    """Return the RDMA bytes that were sent without PFC, or None if they are few or cannot be counted."""
    # The physical port counts a virtual function's bytes by priority, but not as RDMA.
    of_rdma = growth.of(rail, "sent_bytes" if rail.physical else "rdma_sent_bytes")
    by_priority = growth.of(rail, "priority_sent_bytes")
    if not of_rdma or not all(delta.known for delta in (*of_rdma, *by_priority)):
        return None
    inside = [delta.value for delta in by_priority if delta.value.meaning.priority in priorities]
    outside = [delta.value for delta in by_priority if delta.value.meaning.priority not in priorities]
    if {delta.meaning.priority for delta in inside} != set(priorities):
        return None
    sent = sum(delta.value.amount for delta in of_rdma)
    # A priority counts TCP too, and RDMA from the NIC to itself takes no priority. Only this much is certain.
    stray = min(sent - sum(delta.amount for delta in inside), sum(delta.amount for delta in outside))
    if stray < max(_LEAST_BYTES, sent * _LEAST_SHARE):
        return None
    busy = [delta for delta in outside if delta.amount * len(outside) >= stray]
    taken = sorted({delta.meaning.priority or 0 for delta in busy})
    return StrayBytes(taken, stray / sent, [*(delta.value for delta in of_rdma), *busy, *inside])
