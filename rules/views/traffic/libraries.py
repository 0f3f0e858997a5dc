"""The transport of each library of a job, as reports, metrics and `watch` show it."""

from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, derive
from hostcheck.collectors.job.sockets import Connection
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.views.traffic.routes import JobTraffic, Route

_GRAVEST_FIRST = ("socket", "rdma", "unknown", "none")
TRANSPORT_WORDS = {"socket": "TCP", "rdma": "RDMA"}


class LibraryTraffic(NamedTuple):
    """Which way one library of a job sends its bytes between hosts."""

    library: str  # its key
    transport: str  # "rdma", "socket", "none" or "unknown"
    tcp_bytes: int | None  # Bytes that may belong to either of two libraries count for both.


def libraries_of(traffic: JobTraffic) -> list[LibraryTraffic]:
    """Return the job's collective library, if it has one, and then its transfer libraries."""
    found = []
    routes = [(use, _word(derive("", partial(traffic.route_of, use)))) for use in traffic.uses]
    if not routes or any(rank.activity.has_collectives for rank in traffic.job.ranks):
        transport, moved = _word(traffic.route), traffic.tcp_bytes.or_none()
        is_anothers = transport != "socket" and any(way == "socket" and not use.has_own_ports for use, way in routes)
        found.append(
            LibraryTraffic(traffic.job.ranks[0].environment.library.key, transport, 0 if is_anothers else moved)
        )
    for key, own in group_by(routes, lambda pair: pair[0].library.key).items():
        transport = min((way for _, way in own), key=_GRAVEST_FIRST.index)
        moved = None
        if all(use.connections.known for use, _ in own):
            is_of_collectives = transport != "socket" and _word(traffic.route) == "socket"
            counted = (use for use, _ in own if use.has_own_ports or not is_of_collectives)
            moved = sum(each.moved for use in counted for each in use.connections.value)
        found.append(LibraryTraffic(key, transport, moved))
    return found


def transport_of(traffic: JobTraffic) -> str:
    """Return the transport of the whole job, which is "socket" if any of its libraries is on TCP."""
    return min((each.transport for each in libraries_of(traffic)), key=_GRAVEST_FIRST.index)


def connections_of(traffic: JobTraffic) -> Fact[tuple[Connection, ...]]:
    """Return the TCP connections of all the job's libraries, each once."""

    def merged() -> tuple[Connection, ...]:
        facts = (traffic.job.connections, *(use.connections for use in traffic.uses))
        return tuple(dict.fromkeys(each for fact in facts for each in fact.value))

    return derive(traffic.job.connections.origin, merged)


def tcp_bytes_of(traffic: JobTraffic) -> int | None:
    """Return the bytes on those connections."""
    return connections_of(traffic).map(lambda found: sum(each.moved for each in found)).or_none()


def _word(route: Fact[Route]) -> str:
    return route.value.transport if route.known else "unknown"
