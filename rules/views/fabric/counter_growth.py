"""How much counters have grown since the baseline. Totals are never judged."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.counter_names import MEANINGS, NETDEV, PORT, Meaning
from hostcheck.collectors.nic.counters import Readings
from hostcheck.collectors.nic.rdma_records import PortKey
from hostcheck.rules.history import MIN_BASELINE_AGE, History
from hostcheck.rules.inputs import view
from hostcheck.rules.views.fabric.rails import Rail

_OF_THE_WIRE = {name for name, meaning in PORT.items() if not meaning.signal.endswith(("_bytes", "_packets"))}

# `mlxlink -pc` clears these apart from the others, so their fall is no sign that the device was reset.
_OF_FEC = {name for name, meaning in MEANINGS.items() if meaning.signal.startswith(("fec_", "wire_"))}
_PCIE_ERRORS = Meaning("pcie_errors")
COUNTERS = "counters"  # the origin of every gap that comes from the lack of a usable earlier reading


class Delta(NamedTuple):
    """How far one counter rose between two readings."""

    name: str  # the raw counter's
    origin: str
    raw: int
    meaning: Meaning
    seconds: float

    @property
    def amount(self) -> float:
        return self.raw * self.meaning.scale

    @property
    def per_second(self) -> float:
        return self.amount / self.seconds

    def __str__(self) -> str:
        return f"{self.origin} rose by {self.raw:,} in {self.seconds:.0f} s"


def _netdev_owner(host: Host, name: str | None) -> str:
    """Return a key that changes when the driver is reloaded or PFC is changed, as both disturb the counters."""
    netdev, qos = host.netdevs.get(name or ""), host.qos.get(name or "")
    return (
        f"net {netdev and netdev.ifindex.assuming(name)} pfc {','.join(map(str, qos.pfc.assuming(()))) if qos else ''}"
    )


def _port_owners(host: Host) -> dict[PortKey, str]:
    """Return a key for each port: its address, which survives a rename, and its name if the address is shared."""
    owners = {
        (device.name, port.number): f"port {device.bdf or device.name}/{port.number} {_netdev_owner(host, port.netdev)}"
        for device in host.rdma.assuming(())
        for port in device.ports
    }
    uses = Counter(owners.values())
    return {key: owner if uses[owner] == 1 else f"{owner} device {key[0]}" for key, owner in owners.items()}


def all_readings(host: Host) -> Iterator[tuple[str, Readings]]:
    yield from ((owner, host.counters.ports.get(key, {})) for key, owner in _port_owners(host).items())
    yield from ((_netdev_owner(host, name), readings) for name, readings in host.counters.netdevs.items())
    yield from ((f"pci {bdf}", readings) for bdf, readings in host.counters.pcie.items())


def _readings_of(host: Host, rail: Rail, owners: Mapping[PortKey, str]) -> Iterator[tuple[str, Readings]]:
    key = (rail.device.name, rail.port.number)
    own = host.counters.ports.get(key, {})
    if rail.physical and (physical := (rail.physical.name, rail.port.number)) in host.counters.ports:
        # A virtual function counts its own traffic, and only its physical function what happens on the wire.
        own = {name: fact for name, fact in own.items() if name not in _OF_THE_WIRE}
        wire = host.counters.ports[physical]
        yield owners[physical], {name: fact for name, fact in wire.items() if name in _OF_THE_WIRE}
    yield owners[key], own
    for member in rail.members:
        yield _netdev_owner(host, member.name), _without_carrier(host.counters.netdevs.get(member.name, {}))


def _without_carrier(readings: Readings) -> Readings:
    """Drop the carrier count if the hardware counts link drops. Changing rings or the MTU drops the carrier too."""
    own = {name: fact for name, fact in readings.items() if name not in NETDEV}
    return own if any(MEANINGS[name].signal == "link_downs" for name in own) else readings


class CounterGrowth:
    """Every counter's rise since the baseline. Raises Unseen on creation if there is no baseline to measure from."""

    def __init__(self, host: Host, history: History) -> None:
        if not history.baseline:
            raise Unseen(COUNTERS, history.why_no_baseline)
        if history.baseline.boot_id != host.clock.boot_id.value:
            raise Unseen(COUNTERS, "the host has rebooted since the earlier reading")
        self.seconds = host.clock.uptime.value - history.baseline.uptime
        if self.seconds < MIN_BASELINE_AGE:
            raise Unseen(COUNTERS, f"the earlier reading is less than {MIN_BASELINE_AGE:g} s old")
        self._host, self._port_owners = host, _port_owners(host)
        self._before = history.baseline.counts
        self._by_rail: dict[str, dict[str, list[Fact[Delta]]]] = {}

    def of(self, rail: Rail, *signals: str) -> list[Fact[Delta]]:
        """Return the growth of each of the rail's counters that measures one of these signals."""
        if (found := self._by_rail.get(str(rail))) is None:
            found = self._by_rail[str(rail)] = {}
            for owner, readings in _readings_of(self._host, rail, self._port_owners):
                for name, delta in self._deltas(owner, readings, MEANINGS).items():
                    found.setdefault(MEANINGS[name].signal, []).append(delta)
        return [delta for signal in signals for delta in found.get(signal, ())]

    def of_netdev(self, name: str, signal: str) -> list[Fact[Delta]]:
        """Return the growth of one physical port's counters for these signals."""
        readings = self._host.counters.netdevs.get(name, {})
        wanted = {raw: fact for raw, fact in readings.items() if MEANINGS[raw].signal == signal}
        return list(self._deltas(_netdev_owner(self._host, name), wanted, MEANINGS).values())

    def of_pcie(self, bdf: str) -> Mapping[str, Fact[Delta]]:
        """Return the device's PCIe error counters that have risen, or whose growth is not known."""
        readings, before = self._host.counters.pcie.get(bdf, {}), self._before.get(f"pci {bdf}", {})
        readings = {name: now for name, now in readings.items() if not now.known or now.value != before.get(name)}
        # An error that has not occurred is left out of a reading.
        unseen = dict.fromkeys((name for name in readings if " " in name), 0)
        return self._deltas(f"pci {bdf}", readings, dict.fromkeys(readings, _PCIE_ERRORS), unseen) if readings else {}

    def _deltas(
        self, owner: str, readings: Readings, meanings: Mapping[str, Meaning], defaults: Mapping[str, int] = {}
    ) -> dict[str, Fact[Delta]]:
        before = {**defaults, **self._before[owner]} if owner in self._before else {}
        # One counter may wrap. Several that fall together were reset, and the reset itself took the link down.
        fallen = {name for name, fact in readings.items() if fact.assuming(1 << 64) < before.get(name, 0)}
        was_reset = len(fallen - _OF_FEC) > 1
        deltas: dict[str, Fact[Delta]] = {}
        for name, now in readings.items():
            if not now.known:
                deltas[name] = Unknown(now.origin, now.why)
            elif name not in before:
                deltas[name] = Unknown(now.origin, "the earlier reading lacks this counter")
            elif (rise := now.value - before[name]) < 0 or was_reset:
                deltas[name] = Unknown(now.origin, "the counter has restarted")
            elif not rise and before[name] == meanings[name].ceiling:
                deltas[name] = Unknown(now.origin, "the counter is saturated")
            else:
                deltas[name] = Known(Delta(name, now.origin, rise, meanings[name], self.seconds), now.origin)
        return deltas


@view
def growth(host: Host, history: History) -> CounterGrowth:
    return CounterGrowth(host, history)
