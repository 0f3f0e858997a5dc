"""Which way each job's bytes go between hosts, by the evidence: its connections, queue pairs and rails."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen, derive, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.launch import outgrows_host
from hostcheck.collectors.nic.counter_names import MEANINGS
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views, view
from hostcheck.rules.policy import Policy
from hostcheck.rules.units import byte_size
from hostcheck.rules.views.fabric.baseline import TCP_BYTES, owner_of
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.job.jobs import BULK_BYTES, Jobs, LocalJob
from hostcheck.rules.views.nccl.setups import setups_of
from hostcheck.rules.views.nccl.transport import TransportChoice
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.transports.uses import LibraryUse, LibraryUses

WAYS = ("sent_bytes", "received_bytes")
IDLE_SHARE, BUSY_SHARE = 0.05, 0.1  # of the busiest rail, and of that one's line rate
_FAR_MORE = 10
_LEAST_BYTES_PER_SECOND = 1e6
_NO_COUNTER = "the port does not count its bytes"
_STARTING = "the job may still be starting"


class Route(NamedTuple):
    """A job's transport, and what shows it."""

    transport: str  # "rdma", "socket", or "none" for a job that sends nothing to another host
    evidence: tuple[str, ...] = ()
    seconds: float | None = None  # the interval, if it rests on one
    launch: LocalJob | None = None  # the launch that it is true of, in a job of several


class JobTraffic:
    """The evidence about one job. `route` is that of its collectives, and `route_of` that of its other libraries."""

    def __init__(self, job: LocalJob, views: Views) -> None:
        self.job, self._views = job, views
        self._host = host = views[Host]
        self.tcp_bytes = job.connections.map(lambda found: sum(each.moved for each in found))
        self._threads = {thread for pid, each in job.members.items() for thread in each.threads.assuming({pid})}
        self._pairs = [pair for pair in host.processes.queue_pairs.assuming(()) if pair.thread in self._threads]
        has_others = any(rank.environment.transfers for rank in job.ranks)
        self.uses = views[LibraryUses].of(job) if has_others else []
        self.rails = derive(str(job), self._rails)  # those that it holds
        self.route = derive(str(job), self._route)

    def _rails(self) -> list[Rail]:
        rails = self._views[Rails].all
        if any(use.setup.needs_network and not use.lacks_rdma for use in self.uses):
            return self._opened_rails()  # These libraries' queue pairs may not be listed.
        if self.job.spans_hosts is False or not self.job.has_connected.assuming(True):
            return []
        if self._pairs:
            used = {pair.device for pair in self._pairs}
            return [rail for rail in rails if rail.nic.name in used]
        if not self._holds_verbs_device or not self._why_pairs_may_be_hidden():
            return []
        return self._opened_rails()

    def _opened_rails(self) -> list[Rail]:
        nodes = {node.rpartition("/")[2] for each in self.job.members.values() for node in each.devices}
        return [rail for rail in self._views[Rails].all if rail.device.verbs_node.value in nodes]

    @property
    def _holds_verbs_device(self) -> bool:
        return any(each.holds_verbs_device for each in self.job.members.values())

    def _route(self) -> Route:
        job = self.job
        if job.spans_hosts is False:
            return Route("none")
        if not job.has_connected.assuming(True):
            if job.spans_hosts and self._is_young():
                raise Unseen(str(job), _STARTING)
            return Route("none")
        if (gap := self._host.processes.incomplete.get(job.ranks[0].owner)) is not None:
            require(gap)
        if not self.tcp_bytes.known:
            return self._route_without_bytes()
        if self.tcp_bytes.value >= BULK_BYTES and not self._is_bulk_anothers():
            return self._route_of_launches() if job.launches else self._route_of_bulk()
        if self._pairs or self._drives_efa():
            return Route("rdma")
        if self.tcp_bytes.value >= BULK_BYTES and not self._is_launched_across_hosts:
            return Route("none")  # Only another library's bytes made it seem to span hosts.
        if not job.connections.value and not job.spans_hosts:
            return Route("none")
        hidden = self._holds_verbs_device and self._why_pairs_may_be_hidden()
        raise Unseen(str(job), hidden or "it has sent too little to tell which transport it uses")

    @property
    def _is_launched_across_hosts(self) -> bool:
        return any(outgrows_host(rank.variables, len(self.job.ranks)) for rank in self.job.ranks)

    def _collectives_lack_rdma(self) -> bool:
        devices = self._views[Devices]
        if any(TransportChoice(setup, self._host, devices).obstacle for setup in setups_of(self.job, devices)):
            return True
        has_no_pairs = not self._pairs and not (self._holds_verbs_device and self._why_pairs_may_be_hidden())
        return self._is_launched_across_hosts and has_no_pairs

    def _is_bulk_anothers(self) -> bool:
        """Return whether the collectives could use RDMA, while a library with connections like theirs could not."""
        return any(use.looks_like_nccl and use.lacks_rdma for use in self.uses) and not self._collectives_lack_rdma()

    def route_of(self, use: LibraryUse) -> Route:
        """Return which way the bytes of one of the job's transfer libraries go. Raises Unseen."""
        moved = sum(each.moved for each in use.connections.value)
        is_contested = not use.has_own_ports and self.route.known and self.route.value.transport == "socket"
        if is_contested and not (use.setup.needs_network and (use.lacks_rdma or not self._collectives_lack_rdma())):
            moved = 0  # The bytes are those of the collectives.
        if moved >= BULK_BYTES and use.lacks_rdma:
            return Route("socket", () if use.holds_verbs_device else ("none of its processes has an RDMA device open",))
        if moved >= BULK_BYTES:
            return self.route.value if is_contested else self._route_beside_rdma(use, moved)
        if not use.setup.needs_network:
            return Route("none")
        if use.may_use_nvlink:
            raise Unseen(str(use), "it may span hosts by NVLink")
        if not use.lacks_rdma:
            require(use.choice.transport)
            return Route("rdma")
        if use.library.has_tcp and (use.connections.value or not use.choice.is_deliberate):
            raise Unseen(str(use), "it has sent too little to tell which transport it uses")
        return Route("none")

    def _route_beside_rdma(self, use: LibraryUse, moved: int) -> Route:
        """The library could use RDMA, so only rails that are nearly idle show that it does not."""
        total = sum(total_bytes(self._host, rail, way).value for rail in self._opened_rails() for way in WAYS)
        if total * _FAR_MORE < moved:
            return Route("socket", (f"its rails have carried {byte_size(total)} in all",))
        if use.has_own_ports:
            return Route("socket", ("the connections are on the ports that this library listens on",))
        return self._route_by_rails()

    def _drives_efa(self) -> bool:
        has_plugin = any("/libfabric" in path for rank in self.job.ranks for path in rank.activity.libraries)
        return has_plugin and any(rail.nic.is_efa for rail in self.rails.value)

    def _route_of_launches(self) -> Route:
        """Judge each launch on its own, because each chooses its own transport."""
        routes = [JobTraffic(launch, self._views).route for launch in self.job.launches]
        for launch, route in zip(self.job.launches, routes, strict=True):
            if route.known and route.value.transport == "socket":
                return route.value._replace(launch=launch)
        return Route("rdma" if "rdma" in {route.value.transport for route in routes} else "none")

    def _route_of_bulk(self) -> Route:
        self._refuse_nvlink()
        if self._pairs or (self._holds_verbs_device and self._why_pairs_may_be_hidden()):
            return self._route_by_rails()
        if self._holds_verbs_device:
            return Route("socket", (f"{self._host.processes.queue_pairs.origin}: the job has no RDMA queue pair",))
        return Route("socket", ("none of its processes has an RDMA device open",))

    def _route_by_rails(self) -> Route:
        """Judge by the rails' traffic, because MPI holds idle queue pairs and Gloo's connections look like NCCL's."""
        job, rails = self.job, self.rails.value
        if not rails:
            raise Unseen(str(job), "the RDMA devices that it has opened are not rails of this host")
        totals = [total_bytes(self._host, rail, way) for rail in rails for way in WAYS]
        total = derive("", lambda: sum(each.value for each in totals))
        growth = derive("", lambda: self._views[CounterGrowth])
        if not growth.known and total.known and total.value * _FAR_MORE < self.tcp_bytes.value:
            return Route("socket", (f"its rails have carried {byte_size(total.value)} in total",))
        seconds, on_tcp = growth.value.seconds, self._tcp_growth()
        grown = [(rail, grown_bytes(growth.value, rail, way).value) for rail in rails for way in WAYS]
        on_rails = sum(count for _, count in grown)
        least = _LEAST_BYTES_PER_SECOND * seconds
        if on_tcp >= max(least, on_rails * _FAR_MORE):
            line = f"in the last {seconds:.0f} s, TCP carried {byte_size(on_tcp)} and its rails {byte_size(on_rails)}"
            return Route("socket", (line,), seconds)
        surely_own = sum(count for rail, count in grown if not self.shares_with_a_stranger(rail))
        if on_tcp >= max(least, surely_own * _FAR_MORE):
            raise Unseen(str(job), "it sends much over TCP, and the bytes on its rails may be another program's")
        if on_rails >= max(least, on_tcp / _FAR_MORE):
            return Route("rdma")
        raise Unseen(str(job), "it has sent too little since the earlier reading to tell which transport it uses")

    def _tcp_growth(self) -> int:
        baseline, grown = self._views[History].baseline, 0
        for rank in (
            rank for rank in self.job.ranks if rank.has_connected.assuming(True) or rank.environment.transfers
        ):
            now = sum(each.moved for each in self._host.sockets.connections[rank.pid].value)
            before = baseline.counts.get(owner_of(rank), {}).get(TCP_BYTES) if baseline else None
            if before is None or before > now:
                raise Unseen(str(self.job), "its connections have changed since the earlier reading")
            grown += now - before
        return grown

    def _route_without_bytes(self) -> Route:
        """Judge without byte counts: an old job that spans hosts and has no queue pair is assumed to use TCP."""
        job, pairs = self.job, self._host.processes.queue_pairs
        if self._pairs:
            require(self.tcp_bytes)
        peers = self._host.sockets.has_remote_peer
        if not any(peers[rank.pid].assuming(True) for rank in job.ranks if rank.pid in peers) and peers:
            return Route("none")
        self._refuse_nvlink()
        reasons = {
            "whether it spans hosts is not known": job.spans_hosts is None,
            _STARTING: self._is_young(),
            "it may span hosts by NVLink": self._views[Devices].on_grace,
        }
        if why := next((reason for reason, holds in reasons.items() if holds), self._why_pairs_may_be_hidden()):
            raise Unseen(str(job), why)
        age = f"after {self.age / 60:.0f} min"
        return Route(
            "socket", (f"{pairs.origin}: no RDMA queue pair belongs to its {len(job.ranks)} ranks here, {age}",)
        )

    def _why_pairs_may_be_hidden(self) -> str | None:
        processes, environments = self._host.processes, [rank.environment for rank in self.job.ranks]
        for fact in (processes.queue_pairs, *(each.threads for each in self.job.members.values())):
            if not fact.known:
                return fact.why
        reasons = {
            "some queue pairs have no visible owner": any(pair.thread is None for pair in processes.queue_pairs.value),
            "its queue pairs may be in another namespace": not processes.shares_rdma_across_namespaces
            and any(each.has_own_network for each in environments),
            "its network's queue pairs cannot be seen": any(
                each.plugin.known and each.plugin.value.kind is None for each in environments
            )
            or any(driver_of(rail.device.driver).has_hidden_queue_pairs for rail in self._views[Rails].all),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _refuse_nvlink(self) -> None:
        is_in_rack = self._views[Devices].on_grace and self._host.nvidia.has_nvswitch
        if is_in_rack or any("imex" in node for rank in self.job.ranks for node in rank.activity.devices):
            raise Unseen(str(self.job), "it may span hosts by NVLink")

    def shares_with_a_stranger(self, rail: Rail) -> bool:
        """Tell whether a program outside the job has a queue pair on the rail."""
        pairs = self._host.processes.queue_pairs.assuming(())
        return any(pair.device == rail.nic.name and pair.thread not in self._threads for pair in pairs)

    @property
    def age(self) -> float:
        """The age of the job's youngest rank, in seconds."""
        return self._host.clock.uptime.value - max(rank.activity.started for rank in self.job.ranks)

    def _is_young(self) -> bool:
        return self.age < self._views[Policy].thresholds.job_startup_seconds


class Traffic(NamedTuple):
    """The evidence about every job."""

    by_id: Mapping[str, JobTraffic]
    holders: Mapping[str, int]  # by rail, how many jobs hold it

    def is_shared(self, rail: Rail) -> bool:
        """Tell whether the rail's counters include the bytes of several jobs."""
        return self.holders.get(str(rail), 0) > 1


@view
def traffic(jobs: Jobs, views: Views) -> Traffic:
    by_id = {job.id: JobTraffic(job, views) for job in jobs.all}
    return Traffic(by_id, Counter(str(rail) for each in by_id.values() for rail in each.rails.assuming(())))


def total_bytes(host: Host, rail: Rail, way: str) -> Fact[float]:
    """Return the bytes that a rail has carried. A port may have two counters for them, one of which stays at zero."""
    readings = host.counters.ports.get((rail.device.name, rail.port.number), {})
    counts = [
        fact.value * MEANINGS[name].scale
        for name, fact in readings.items()
        if fact.known and MEANINGS[name].signal == way
    ]
    return Known(max(counts), str(rail)) if counts else Unknown(str(rail), _NO_COUNTER)


def grown_bytes(growth: CounterGrowth, rail: Rail, way: str) -> Fact[float]:
    deltas = growth.of(rail, way)
    if amounts := [delta.value.amount for delta in deltas if delta.known]:
        return Known(max(amounts), str(rail))
    return Unknown(str(rail), deltas[0].why if deltas else _NO_COUNTER)
