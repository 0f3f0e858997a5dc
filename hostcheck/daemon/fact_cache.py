"""Keeps a host's facts within their maximum ages, reading no more than that takes."""

from collections.abc import Collection

from hostcheck.collectors.host import SECTIONS, Host, collect
from hostcheck.collectors.job.moved_nics import with_moved_nics
from hostcheck.collectors.nic.port_states import PortStates, read_port_states
from hostcheck.collectors.sources.base import Source

PORTS = "ports"  # the ports' states, which are no section of a host
MAX_AGES = {PORTS: 0.0} | {name: float(section.max_age) for name, section in SECTIONS.items()}


class FactCache:
    """Keeps each section of a host's facts until it is too old. Times are those of `time.monotonic`."""

    def __init__(self, interval: float, is_told_of_xids: bool = False) -> None:
        # Finding Xids means reading the whole kernel log, so it is seldom done if a watch reports new ones.
        ages = MAX_AGES | ({"xids": MAX_AGES["nvidia"]} if is_told_of_xids else {})
        self.max_ages = {name: max(age, interval) for name, age in ages.items()}
        self.read_at: dict[str, float] = {}
        self.is_all_fresh = False
        self._interval = interval
        self._host: Host | None = None
        self._port_states: PortStates = {}
        self._outdated: set[str] = set()

    def forget(self) -> None:
        """Make the next reading include every section."""
        self._host, self.read_at = None, {}

    def outdate(self, section: str) -> None:
        """Make the next reading include this section, whatever its age."""
        self._outdated.add(section)

    def read(self, source: Source, now: float) -> Host:
        """Read what would pass its age before the next cycle, or everything if the host shows a change."""
        if (before := self._host) is None or _port_states_of(source, before) != self._port_states:
            return self.read_all(source, now)
        next_cycle = now + self._interval
        young = [name for name, age in self.max_ages.items() if next_cycle - self.read_at[name] <= age]
        young = [name for name in young if name not in self._outdated]
        host = self._collect(source, now, [name for name in young if self.max_ages[name] > self._interval])
        has_new_xid = not _events(host) <= _events(before)
        return self.read_all(source, now) if has_new_xid and not self.is_all_fresh else host

    def read_all(self, source: Source, now: float) -> Host:
        host = self._collect(source, now, ())
        self._port_states = _port_states_of(source, host)
        return host

    def _collect(self, source: Source, now: float, reuse: Collection[str]) -> Host:
        self._host = collect(source, previous=self._host, reuse=reuse)
        self.read_at = {name: self.read_at[name] if name in reuse else now for name in self.max_ages}
        self.is_all_fresh, self._outdated = not reuse, set()
        return self._host


def _port_states_of(source: Source, host: Host) -> PortStates:
    def read() -> PortStates:
        return read_port_states(with_moved_nics(source, host.pods), host.rdma.assuming(()), host.netdevs)

    return source.start(read)()


def _events(host: Host) -> set[object]:
    return set(host.xids.value.events) if host.xids.known else set()
