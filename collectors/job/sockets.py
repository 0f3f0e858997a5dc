"""Collects the ranks' TCP connections that could be a communication library's, and the bytes on them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Fact, Known, Unknown, first_known
from hostcheck.collectors.job.census import ReadTask, run_fairly
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.job.queries.connections import CONNECTIONS, FREE_PORTS_FILE
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.collectors.sources.base import Budget, Source

_BUDGET = Budget("sockets", 0.2)
_USUAL_FREE_PORTS = "32768 60999"
_ONE_WAY_RATIO, _BALANCED_RATIO = 20, 4
_FEWEST_RING_CONNECTIONS = 4  # two channels, in both directions


class Connection(NamedTuple):
    inode: int
    here: str
    port: int
    there: str
    far_port: int
    sent: int
    received: int
    quiet_minutes: int = 0  # since its last byte. An older snapshot does not have it

    @property
    def moved(self) -> int:
        return self.sent + self.received

    @property
    def is_local(self) -> bool:
        return self.here == self.there or self.there.startswith("127.")


class Sockets(NamedTuple):
    """The ranks' connections, by pid. A socket that a child has inherited counts as its parent's."""

    connections: Mapping[int, Fact[tuple[Connection, ...]]] = {}
    has_remote_peer: Mapping[int, Fact[bool]] = {}  # only where the bytes cannot be seen
    of_transfers: Mapping[int, Fact[Mapping[str, tuple[Connection, ...]]]] = {}  # by library, those that may be its own


class _Table(NamedTuple):
    """The ranks' connections in one network namespace."""

    all: list[Connection]
    on_free_ports: list[Connection]


def read_sockets(source: Source, processes: Processes) -> Sockets:
    connections: dict[int, Fact[tuple[Connection, ...]]] = {}
    has_remote_peer: dict[int, Fact[bool]] = {}
    of_transfers: dict[int, Fact[Mapping[str, tuple[Connection, ...]]]] = {}
    by_network: dict[str | None, list[RankProcess]] = {}
    for rank in sorted(processes.ranks, key=lambda rank: rank.activity.started):
        by_network.setdefault(rank.network, []).append(rank)

    def read(ranks: list[RankProcess], budgeted: Source) -> None:
        holders = {inode: rank for rank in reversed(ranks) for inode in rank.activity.sockets}
        is_needed = any(rank.has_connected.assuming(True) or rank.environment.transfers for rank in ranks)
        found = _read_connections(budgeted, ranks[0], holders) if is_needed else NOT_NEEDED
        by_pid = found.map(lambda table: _by_holder(table.on_free_ports, holders))
        connections.update({rank.pid: by_pid.map(partial(_those_of, rank.pid)) for rank in ranks})
        for rank in ranks:
            if rank.environment.transfers:
                of_transfers[rank.pid] = found.map(partial(_of_transfers, rank, holders))
        if is_needed and not found.known:
            has_remote_peer.update(_read_remote_peers(budgeted, ranks))

    work: dict[str, list[ReadTask]] = {}
    for ranks in by_network.values():
        work.setdefault(ranks[0].owner, []).append(partial(read, ranks))
    run_fairly(source, _BUDGET, {owner: iter(tasks) for owner, tasks in work.items()})
    return Sockets(connections, has_remote_peer, of_transfers)


def _read_connections(source: Source, rank: RankProcess, holders: Mapping[int, RankProcess]) -> Fact[_Table]:
    """Return the ranks' connections in one rank's network namespace."""

    def keep(answer: Any) -> Any:
        return answer | {"connections": [row for row in answer["connections"] if row[0] in holders]}

    is_foreign = rank.environment.has_own_network
    arguments = [str(rank.pid)] if is_foreign else []
    answer = source.query_part(CONNECTIONS, keep, *arguments)
    found = answer.map_json(lambda each: _table(each["connections"], each["free_ports"]))
    return first_known(found, lambda: _from_text(source, holders, is_foreign))


def _from_text(source: Source, holders: Mapping[int, RankProcess], is_foreign: bool) -> Fact[_Table]:
    from hostcheck.collectors.job.tools import ss

    rows = source.stored(ss.CONNECTIONS).map(lambda found: [row for row in found if row[0] in holders])
    if is_foreign and not rows.or_none():
        return Unknown(rows.origin, "shows another network namespace")
    return rows.map(lambda found: _table(found, source.text(FREE_PORTS_FILE).assuming(_USUAL_FREE_PORTS)))


def _table(rows: Iterable[Sequence[Any]], free_ports: str) -> _Table:
    """Return the connections, and select those with a port that the kernel chose at both ends.

    NCCL lets the kernel choose both ports. An object store, NFS or a web service has a fixed port.
    """
    lowest, highest = map(int, free_ports.split())
    found = [
        Connection(int(inode), str(here), int(port), str(there), int(far_port), *map(int, figures[:3]))
        for inode, here, port, there, far_port, *figures in rows
    ]
    own = [each for each in found if lowest <= each.port <= highest]
    in_range = [each for each in own if lowest <= each.far_port <= highest]
    return _Table(found, in_range + _ring_among([each for each in own if not lowest <= each.far_port <= highest]))


def _of_transfers(
    rank: RankProcess, holders: Mapping[int, RankProcess], table: _Table
) -> dict[str, tuple[Connection, ...]]:
    """Return by library the rank's connections that have the shape of that library's."""
    found = {}
    for transfer in rank.environment.transfers:
        if not transfer.library.has_tcp:
            continue
        if transfer.tcp_ports:
            ports = range(transfer.tcp_ports[0], transfer.tcp_ports[1] + 1)
            own = [each for each in table.all if holders[each.inode] is rank and not each.is_local]
            fitting = [each for each in own if each.port in ports or each.far_port in ports]
        else:
            fitting = _by_holder(table.on_free_ports, holders, transfer.library.joins_servers).get(rank.pid, [])
        found[transfer.library.key] = tuple(fitting)
    return found


def _ring_among(connections: list[Connection]) -> list[Connection]:
    """Return those that form a ring with peers whose kernels choose ports from another range than ours.

    Each channel of a ring has a far port of its own in each direction, and a ring sends about as much as it receives.
    """
    uses = Counter((each.there, each.far_port) for each in connections)
    single = [each for each in connections if uses[each.there, each.far_port] == 1 and each.far_port >= 1024]
    ports_of_peer = Counter(each.there for each in single)
    ring = [each for each in single if ports_of_peer[each.there] > 1]
    less, more = sorted((sum(each.sent for each in ring), sum(each.received for each in ring)))
    return ring if len(ring) >= _FEWEST_RING_CONNECTIONS and more <= less * _BALANCED_RATIO else []


def _by_holder(
    connections: list[Connection], holders: Mapping[int, RankProcess], has_one_listener: bool = False
) -> dict[int, list[Connection]]:
    """Group the one-way connections to other hosts by pid, and drop those to shared services.

    A service's fixed port may be in the kernel's free range. It shows by having several clients, since NCCL listens on
    a new port for every peer.
    """
    clients: dict[object, set[object]] = {}
    for each in connections:
        holder = holders[each.inode]
        clients.setdefault((holder.owner, each.there, each.far_port), set()).add(holder.pid)
        clients.setdefault((holder.pid, each.port), set()).add(each.there)
        clients.setdefault((holder.owner, each.far_port), set()).add(each.there)
    found: dict[int, list[Connection]] = {}
    for each in connections:
        holder = holders[each.inode]
        is_service = (
            len(clients[holder.owner, each.there, each.far_port]) > 1
            or (len(clients[holder.pid, each.port]) > 1 and not has_one_listener)
            or len(clients[holder.owner, each.far_port]) > 2  # on two hosts, the same port may be chance
        )
        is_one_way = min(each.sent, each.received) * _ONE_WAY_RATIO <= each.moved
        if is_one_way and not is_service and not each.is_local:
            found.setdefault(holder.pid, []).append(each)
    return found


def _those_of(pid: int, by_pid: Mapping[int, list[Connection]]) -> tuple[Connection, ...]:
    return tuple(by_pid.get(pid, ()))


def _read_remote_peers(source: Source, ranks: list[RankProcess]) -> Iterator[tuple[int, Fact[bool]]]:
    """Yield whether each rank of one network namespace has a TCP connection to another host."""
    inodes = {str(inode) for rank in ranks for inode in rank.activity.sockets}

    def keep(table: str) -> str:
        rows = (row for row in map(str.split, table.splitlines()) if len(row) > 9 and row[9] in inodes)
        kept = (row for row in rows if row[3] == "01" and _may_join_ranks(row[1], row[2]))
        return "".join(f"0: 1:FFFF 2:FFFF 01 0 0 0 0 0 {row[9]}\n" for row in kept)

    ipv4, ipv6 = (source.text(f"/proc/{ranks[0].pid}/net/{name}", keep) for name in ("tcp", "tcp6"))
    joined = ipv4.map(lambda text: {int(row.split()[9]) for row in (text + ipv6.assuming("")).splitlines()})
    for rank in ranks:
        is_joined = not rank.activity.sockets.isdisjoint(joined.assuming(()))
        yield rank.pid, Known(is_joined, joined.origin) if joined.known else joined.map(bool)


def _may_join_ranks(local: str, remote: str) -> bool:
    (here, _), (there, port) = local.split(":"), remote.split(":")
    return here != there and int(port, 16) >= 1024
