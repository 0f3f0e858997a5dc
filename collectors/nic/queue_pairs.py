"""Who holds RDMA queue pairs."""

from typing import Any, NamedTuple

from hostcheck.collectors.fact import Fact, first_known
from hostcheck.collectors.nic.queries.queue_pairs import QUEUE_PAIRS
from hostcheck.collectors.sources.base import Source


class QueuePair(NamedTuple):
    device: str
    thread: int | None  # the one that made it; None once that has ended, or from outside its PID namespace


def read_queue_pairs(source: Source) -> Fact[tuple[QueuePair, ...]]:
    """Return the queue pairs of user processes."""
    rows = first_known(source.query(QUEUE_PAIRS), lambda: _from_texts(source))
    return rows.map_json(lambda found: tuple(map(_queue_pair, filter(_is_a_users, found))))


def _from_texts(source: Source) -> Fact[Any]:
    from hostcheck.collectors.nic.tools.rdma_resources import QUEUE_PAIRS_JSON, QUEUE_PAIRS_TEXT

    return first_known(source.stored(QUEUE_PAIRS_JSON), lambda: source.stored(QUEUE_PAIRS_TEXT))


def _is_a_users(row: dict[str, Any]) -> bool:
    return bool(row.get("pid")) or not (row.get("comm") or row.get("type") in ("GSI", "SMI"))


def _queue_pair(row: dict[str, Any]) -> QueuePair:
    return QueuePair(str(row["ifname"]), int(row["pid"]) if row.get("pid") else None)
