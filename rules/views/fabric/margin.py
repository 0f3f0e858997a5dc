"""Each physical link below a rail, with its module's readings and its error ratio before FEC."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown, Unseen, first_known
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.link_records import Gauge, LinkReading
from hostcheck.collectors.nic.rdma_records import ETHERNET, INFINIBAND
from hostcheck.rules.finding import Ref, Unchecked, refs_named
from hostcheck.rules.history import History
from hostcheck.rules.inputs import subjects
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rail, Rails, each_active_rail, switch_of

DARK_DBM = -30.0  # No link runs on so little, so on a link that is up the channel is not in use.
_SHORTEST_COUNT = 60.0  # seconds; mlxlink counts in tenths of a minute, and a link's training makes errors
_WORST_LANE_TIMES = 3  # the other lanes' mean, from which a lane is named


class Cable(NamedTuple):
    """A physical link. One that is known only from a tool's text has no rail."""

    rail: Rail | None
    name: str  # its netdev, or on InfiniBand its RDMA device
    reading: Fact[LinkReading]
    switch: str | None = None

    @property
    def is_ethernet(self) -> bool:
        return self.rail is not None and self.rail.port.link_layer.or_none() == ETHERNET

    @property
    def ids(self) -> tuple[str, ...]:
        return self.rail.ids if self.rail else (self.name,)

    @property
    def refs(self) -> tuple[Ref, ...]:
        if not self.rail:
            return refs_named(self.ids)
        member = [Ref("topic", self.name)] if len(self.rail.members) > 1 else []
        return (*self.rail.refs, *member)

    def __str__(self) -> str:
        if self.rail and len(self.rail.members) > 1:
            return f"{self.rail} ({self.name})"
        return str(self.rail or self.name)


class OpticalLane(NamedTuple):
    """Its light, in dBm. None where the module does not measure it."""

    number: int  # from 1
    received: float | None
    sent: float | None


class ErrorRatio(NamedTuple):
    value: float
    lane_errors: Sequence[int]
    evidence: Sequence[str]

    @property
    def worst_lane(self) -> int | None:
        """The lane with far more errors than the others, counted from 1, if there is one."""
        most, rest = max(self.lane_errors, default=0), len(self.lane_errors) - 1
        stands_out = rest > 0 and most > _WORST_LANE_TIMES * (sum(self.lane_errors) - most) / rest
        return self.lane_errors.index(most) + 1 if stands_out else None


def lanes_of(reading: LinkReading) -> list[OpticalLane]:
    """Return the module's lanes. A module reports zero light for a direction that it does not measure."""

    def level(gauge: Gauge, at: int) -> float | None:
        return gauge.values[at] if at < len(gauge.values) and max(gauge.values) > DARK_DBM else None

    count = max(len(reading.received.values), len(reading.sent.values))
    return [OpticalLane(at + 1, level(reading.received, at), level(reading.sent, at)) for at in range(count)]


def lanes_in_use(reading: LinkReading) -> list[OpticalLane]:
    """Return the lanes that carry the link. CMIS always lists eight, and a split cable leaves some dark."""
    return list(filter(_is_lit, lanes_of(reading)))


def _is_lit(lane: OpticalLane) -> bool:
    return all(level is None or level > DARK_DBM for level in lane[1:])


def cables_of(rail: Rail, host: Host) -> Iterator[Cable]:
    layer = rail.port.link_layer.or_none()
    if (layer == INFINIBAND and rail.device.driver in ("mlx5", None)) or (layer == ETHERNET and not rail.members):
        yield Cable(rail, *_by_mlxlink(rail, host))
    elif layer == ETHERNET:
        for member in rail.members:
            if member.is_up.or_none() is False:
                continue
            reading = host.links.readings.get(member.name, _not_given(member.name))
            if len(rail.members) == 1:
                reading = _joined(reading, _by_mlxlink(rail, host)[1])
            yield Cable(rail, member.name, reading, switch_of(host, member.name))


def _by_mlxlink(rail: Rail, host: Host) -> tuple[str, Fact[LinkReading]]:
    device = rail.physical or rail.device
    given = [host.links.readings[name] for name in _names_of(device.name, device.bdf) if name in host.links.readings]
    return device.name, next((each for each in given if each.known), given[0] if given else _not_given(device.name))


def _names_of(name: str, bdf: str | None) -> list[str]:
    return [name, bdf, bdf.removeprefix("0000:")] if bdf else [name]


def _not_given(name: str) -> Unknown:
    return Unknown(f"the module of {name}", Cause.NOT_CAPTURED)


def _joined(module: Fact[LinkReading], by_mlxlink: Fact[LinkReading]) -> Fact[LinkReading]:
    if not module.known or not by_mlxlink.known:
        return first_known(module, lambda: by_mlxlink)
    own = module.value
    joined = by_mlxlink.value._replace(part=own.part, temperature=own.temperature, received=own.received, sent=own.sent)
    return Known(joined, " and ".join(dict.fromkeys((module.origin, by_mlxlink.origin))))


def loose_cables(host: Host) -> Iterator[Cable]:
    """Yield the modules whose text was given on its own. In a whole host's input, one may be a plain NIC's."""
    devices = host.rdma.assuming(())
    placed = {*host.netdevs, *(name for device in devices for name in _names_of(device.name, device.bdf))}
    for name, reading in host.links.readings.items():
        is_from_mlxlink = reading.known and reading.value.is_up is not None
        if name not in placed and (is_from_mlxlink or not host.has_rdma_sysfs):
            yield Cable(None, name, reading)


@subjects
def each_cable(host: Host, rails: Rails) -> Iterator[Cable | Unchecked]:
    for rail in each_active_rail(host, rails):
        yield from [rail] if isinstance(rail, Unchecked) else cables_of(rail, host)
    yield from (each for each in loose_cables(host) if not each.reading.known or each.reading.value.is_up is not False)


def ratio_by_counters(cable: Cable, growth: CounterGrowth) -> ErrorRatio:
    """Return the error ratio of an Ethernet port that counts corrected bits. May raise Unseen."""
    assert cable.rail
    corrected = growth.of_netdev(cable.name, "fec_corrected_errors")[0].value
    counted = [each.value for each in growth.of_netdev(cable.name, "wire_bytes") if each.known and each.value.raw]
    by_lane = growth.of_netdev(cable.name, "fec_lane_errors")
    lanes = [each.value for each in by_lane] if all(each.known for each in by_lane) else []
    if counted:
        bits, of = float(counted[0].raw), str(counted[0])
    else:  # A link carries bits at its full rate, whether or not there is traffic.
        member = next(each for each in cable.rail.members if each.name == cable.name)
        gbps = first_known(member.gbps, lambda: cable.rail.port.gbps if cable.rail else member.gbps).value
        bits, of = gbps * 1e9 * growth.seconds, f"the link carries {gbps:g} Gb/s"
    if not bits:
        raise Unseen(cable.name, "the link shows no rate")
    ratio = ErrorRatio(corrected.raw / bits, [each.raw for each in lanes], [])
    worst = [str(lanes[ratio.worst_lane - 1])] if ratio.worst_lane else []
    return ratio._replace(evidence=[str(corrected), of, *worst])


def ratio_by_mlxlink(cable: Cable, host: Host, history: History) -> ErrorRatio | None:
    """Return mlxlink's error ratio since the earlier reading, or else since the counters were cleared."""
    reading, origin = cable.reading.value, cable.reading.origin
    baseline, gbps = history.baseline, cable.rail.port.gbps.or_none() if cable.rail else None
    is_comparable = baseline is not None and baseline.boot_id == host.clock.boot_id.or_none()
    before = baseline.counts.get(_owner(cable.name), {}) if baseline and is_comparable else {}
    now = _counts(reading)
    if gbps and now and before.keys() == now.keys():
        seconds, *errors = (now[name] - before[name] for name in now)
        if seconds >= _SHORTEST_COUNT and min(errors) >= 0:
            evidence = f"{origin}: raw errors by lane rose by {_listed(errors)} in {seconds} s, at {gbps:g} Gb/s"
            return ErrorRatio(sum(errors) / (gbps * 1e9 * seconds), errors, [evidence])
    if reading.error_ratio is None:
        return None
    if reading.counted_seconds is not None and reading.counted_seconds < _SHORTEST_COUNT:
        raise Unseen(origin, "its counters were cleared less than a minute before")
    span = f", over {reading.counted_seconds / 3600:.1f} h" if reading.counted_seconds else ""
    by_lane = f"; raw errors by lane {_listed(reading.lane_errors)}" if reading.lane_errors else ""
    evidence = f"{origin}: Raw Physical BER {reading.error_ratio:.0e}{span}{by_lane}"
    return ErrorRatio(reading.error_ratio, reading.lane_errors, [evidence])


def error_counts(host: Host) -> dict[str, dict[str, int]]:
    """Return mlxlink's error counts, which a later run uses as its baseline."""
    return {_owner(name): _counts(reading.value) for name, reading in host.links.readings.items() if reading.known}


def _owner(name: str) -> str:
    return f"mlxlink {name}"


def _counts(reading: LinkReading) -> dict[str, int]:
    if reading.counted_seconds is None or not reading.lane_errors:
        return {}
    lanes = {f"lane{at}": count for at, count in enumerate(reading.lane_errors)}
    return {"seconds": round(reading.counted_seconds), **lanes}


def _listed(counts: Sequence[int]) -> str:
    return " / ".join(f"{count:,}" for count in counts)


def why_down(rail: Rail, host: Host, netdev: str | None = None) -> Fact[str]:
    """Return why a physical port is down: the given port, or else the rail's first port that gives a reason."""
    for name in [netdev] if netdev else [member.name for member in rail.members]:
        if name in host.links.why_down and host.links.why_down[name].known:
            return host.links.why_down[name]
    reading = _by_mlxlink(rail, host)[1]
    if not netdev and reading.known and reading.value.why_down:
        return Known(reading.value.why_down, reading.origin)
    return Unknown(str(rail), "the driver does not say")
