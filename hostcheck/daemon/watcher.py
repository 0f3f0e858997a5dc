"""Reads a host again and again for `watch`, and records nothing."""

import contextlib
import time

from hostcheck.checking import Report, judge_with_state
from hostcheck.collectors.nic.interface_bytes import read_interface_bytes
from hostcheck.collectors.sources.base import Source
from hostcheck.daemon.events import XidWatch
from hostcheck.daemon.fact_cache import FactCache
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.traffic.rates import Interval, Reading
from hostcheck.state.memory import SERVE, State

_PROCESSES_MAX_AGE = 5.0


class Watcher:
    """Judges the host as `serve` does, on a copy of the state that is kept in memory."""

    def __init__(self, source: Source, policy: Policy, state: State, interval: float) -> None:
        self._source, self._policy, self._state = source, policy, state
        # Without a watch that tells of new events, the kernel's whole log is read at each interval.
        self._xids: XidWatch | None = None
        with contextlib.suppress(OSError):
            self._xids = XidWatch() if source.live else None
        self._cache = FactCache(interval, is_told_of_xids=self._xids is not None)
        self._cache.max_ages["processes"] = max(interval, _PROCESSES_MAX_AGE)
        self.report, self._reading = self._read(None)

    def next_interval(self) -> Interval:
        before = self._reading
        self.report, self._reading = self._read(self.report)
        return Interval(before, self._reading, self.report.views)

    def _read(self, last: Report | None) -> tuple[Report, Reading]:
        self._source.renew()
        if self._xids and self._xids.has_news():
            self._cache.outdate("xids")
        host = self._cache.read(self._source, time.monotonic())
        software = [device for device in host.rdma.assuming(()) if device.driver in ("rxe", "siw")]
        names = [port.netdev for device in software for port in device.ports if port.netdev]
        reading = Reading(host, read_interface_bytes(self._source, names), time.monotonic())
        report, self._state = judge_with_state(host, self._policy, self._state, SERVE, last=last)
        return report, reading
