"""What rails and jobs did between two readings, however close together. None is not known."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counter_names import MEANINGS
from hostcheck.collectors.nic.counters import Readings
from hostcheck.collectors.nic.interface_bytes import InterfaceBytes
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.traffic.libraries import connections_of, libraries_of, transport_of
from hostcheck.rules.views.traffic.routes import BUSY_SHARE, IDLE_SHARE, WAYS, JobTraffic, Traffic

_RETRANSMISSIONS = ("sequence_errors", "ack_timeouts", "retransmitted_packets")
_GBITS_PER_BYTE = 8e-9


class Reading(NamedTuple):
    host: Host
    interface_bytes: InterfaceBytes  # of software rails
    taken: float  # when those were read, by the reader's own clock


class RailRates(NamedTuple):
    name: str
    gpus: tuple[int, ...]
    line_gbps: float | None
    sent_gbps: float | None
    received_gbps: float | None
    paused_share: float | None  # of the time, by the switch
    pausing_share: float | None  # of the time, that this host paused the switch
    ecn_marks_per_second: float | None
    retransmissions_per_second: float | None
    state: str = "ok"  # or "down", "paused", "pausing", "idle" beside a busy rail, or "unknown"

    @property
    def gbps(self) -> float:
        return max(self.sent_gbps or 0, self.received_gbps or 0)


class JobRates(NamedTuple):
    """Its rates are those of both directions together."""

    id: str
    transport: str
    rdma_gbps: float | None
    tcp_gbps: float | None
    shares_rails: bool  # with another job, whose bytes are then in `rdma_gbps` too
    libraries: Mapping[str, str] = {}  # the transport of each


class Interval:
    """From one reading to the next. `views` are the later one's."""

    def __init__(self, before: Reading, after: Reading, views: Views) -> None:
        self._before, self._after, self._views = before, after, views
        began, ended = (each.host.clock.uptime.or_none() for each in (before, after))
        self._own_seconds = after.taken - before.taken
        # A folder's clock may stand still while its counters move.
        self.seconds = ended - began if began is not None and ended and ended > began else self._own_seconds
        self.rails = views.attempt("the rails' rates", self._rails) or []
        self.jobs = views.attempt("the jobs' rates", self._jobs) or []

    def _rails(self) -> list[RailRates]:
        placed = self._views.attempt("the placement", lambda: self._views[Placement].gpus) or ()
        found = []
        for rail in self._views[Rails].all:
            gpus = [each for each in placed if each.nic and each.nic.name == rail.nic.name]
            gpus = gpus or [each for each in placed if each.is_near(rail.nic.name)]
            found.append(self._rail(rail, tuple(each.gpu.number for each in gpus)))
        busy = (each.gbps for each in found if each.gbps > BUSY_SHARE * (each.line_gbps or float("inf")))
        idle_below = IDLE_SHARE * max(busy, default=0)
        return [
            each._replace(state="idle") if each.state == "ok" and each.gbps < idle_below else each for each in found
        ]

    def _rail(self, rail: Rail, gpus: tuple[int, ...]) -> RailRates:
        rates = self._counter_rates(rail)

        def most(signal: str) -> float | None:
            return max(rates.get(signal, ()), default=None)

        def total(signals: Collection[str]) -> float | None:
            found = [rate for signal in signals for rate in rates.get(signal, ())]
            return sum(found) if found else None

        # A port may count the same bytes under two names, and several priorities may be paused at once.
        sent, received = (self._interface_rate(rail, way) if rail.nic.is_software else most(way) for way in WAYS)
        paused, pausing = (
            share and min(share, 1) for share in map(most, ("pause_received_seconds", "pause_sent_seconds"))
        )
        limit = self._views[Policy].thresholds.pause_warning_share
        states = {
            "down": rail.port.state.known and not rail.is_active,
            "pausing": (pausing or 0) >= limit,
            "paused": (paused or 0) >= limit,
            "unknown": sent is None or received is None,
        }
        return RailRates(
            name=str(rail),
            gpus=gpus,
            line_gbps=rail.gbps.or_none(),
            sent_gbps=sent and sent * _GBITS_PER_BYTE,
            received_gbps=received and received * _GBITS_PER_BYTE,
            paused_share=paused,
            pausing_share=pausing,
            ecn_marks_per_second=total(["ecn_marked_packets"]),
            retransmissions_per_second=total(_RETRANSMISSIONS),
            state=next((state for state, holds in states.items() if holds), "ok"),
        )

    def _counter_rates(self, rail: Rail) -> Mapping[str, Sequence[float]]:
        """By signal, the rate of each of the rail's counters that has not restarted."""
        rates: dict[str, list[float]] = {}
        for before, after in zip(_readings(self._before, rail), _readings(self._after, rail), strict=True):
            for name in before.keys() & after.keys():
                if before[name].known and after[name].known and (rise := after[name].value - before[name].value) >= 0:
                    rates.setdefault(MEANINGS[name].signal, []).append(rise * MEANINGS[name].scale / self.seconds)
        return rates

    def _interface_rate(self, rail: Rail, way: str) -> float | None:
        counts = (each.interface_bytes.get((rail.port.netdev or "", way)) for each in (self._before, self._after))
        before, after = (None if count is None else count.or_none() for count in counts)
        return None if before is None or after is None or after < before else (after - before) / self._own_seconds

    def _jobs(self) -> list[JobRates]:
        traffic = self._views[Traffic]
        found = []
        for name, each in traffic.by_id.items():
            rates = JobRates(
                id=name,
                transport=transport_of(each),
                rdma_gbps=self._rdma_gbps(each),
                tcp_gbps=self._tcp_gbps(each),
                shares_rails=any(map(traffic.is_shared, each.rails.assuming(()))),
                libraries={own.library: own.transport for own in libraries_of(each)},
            )
            found.append(rates)
        return found

    def _rdma_gbps(self, traffic: JobTraffic) -> float | None:
        if not traffic.rails.known:
            return None
        held = set(map(str, traffic.rails.value))
        rates = [rate for each in self.rails if each.name in held for rate in (each.sent_gbps, each.received_gbps)]
        return None if None in rates else float(sum(filter(None, rates)))

    def _tcp_gbps(self, traffic: JobTraffic) -> float | None:
        """Return the job's TCP rate. Only connections in both readings count, since a new one's bytes may be old."""
        earlier = [self._before.host.sockets.connections.get(rank.pid) for rank in traffic.job.ranks]
        seen = [fact.value for fact in earlier if fact is not None and fact.known]
        of_transfers = (self._before.host.sockets.of_transfers.get(rank.pid) for rank in traffic.job.ranks)
        seen += [each for fact in of_transfers if fact is not None for each in fact.assuming({}).values()]
        now = connections_of(traffic)
        if not now.known or (now.value and not seen):
            return None
        before = {each.inode: each.moved for connections in seen for each in connections}
        moved = sum(max(0, each.moved - before.get(each.inode, each.moved)) for each in now.value)
        return moved * _GBITS_PER_BYTE / self.seconds


def _readings(reading: Reading, rail: Rail) -> list[Readings]:
    counters = reading.host.counters
    own = counters.ports.get((rail.device.name, rail.port.number), {})
    return [own, *(counters.netdevs.get(member.name, {}) for member in rail.members)]
