"""The daemon's state: in memory, and shared through the state file with `run` and `ack`."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

from hostcheck.rules.history import SeenDevice
from hostcheck.state.faults import Fault, Record
from hostcheck.state.memory import SERVE, State
from hostcheck.state.store import Store

K = TypeVar("K")
V = TypeVar("V")

SAVE_SECONDS = 300.0  # what only ages, such as counter samples, is written this often


class SharedState:
    """The state of `serve`. Without a store, as for a capture, it stays in memory."""

    def __init__(self, store: Store | None, state: State) -> None:
        self._store = store
        self._state = self._in_file = state
        self._stamp: object = None
        self._saved_at = -math.inf
        self._unix_time = 0.0

    def current(self) -> State:
        """Return the state, with what other processes have written since the last call."""
        if self._store and (stamp := _stamp(self._store)) != self._stamp:
            self._stamp = stamp
            self._take_in(self._store.load())
        return self._state

    def keep(self, state: State, now: float, unix_time: float | None = None) -> None:
        """Take the state after a cycle. `now` is monotonic, and `unix_time` is the host's own."""
        is_news = _outline(state) != _outline(self._state)
        self._unix_time = unix_time or self._unix_time
        self._state = state
        if is_news or now - self._saved_at >= SAVE_SECONDS:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        if self._store and self._state != self._in_file:
            with self._store.locked() as found:
                self._take_in(found)
                if self._store.save(self._state):
                    self._in_file, self._stamp = self._state, _stamp(self._store)
                self._store.archive_episodes(self._state, self._unix_time)

    def _take_in(self, theirs: State) -> None:
        versions = (self._in_file, self._state, theirs)
        devices = _merge(*map(_devices_by_address, versions))
        outage = theirs.outage if theirs.outage != self._in_file.outage else self._state.outage
        self._in_file = theirs
        self._state = theirs._replace(
            samples=_merge(*(each.samples for each in versions)),
            devices=tuple(devices.values()),
            faults=_merge_records(*(each.faults for each in versions)),
            logged=_merge(*(each.logged for each in versions)),
            runs=_merge(*(each.runs for each in versions)),
            suspected=_merge(*(each.suspected for each in versions)),
            strikes=_merge(*(each.strikes for each in versions)),
            outage=outage,
        )


def _merge(base: Mapping[K, V], ours: Mapping[K, V], theirs: Mapping[K, V]) -> dict[K, V]:
    """Merge two changed copies of `base`. A key that either side removed is dropped. Otherwise our changes win."""
    merged = {**ours, **theirs, **{key: value for key, value in ours.items() if value != base.get(key)}}
    removed = base.keys() - (ours.keys() & theirs.keys())
    return {key: value for key, value in merged.items() if key not in removed}


def _devices_by_address(state: State) -> dict[str, SeenDevice]:
    return {seen.bdf: seen for seen in state.devices}


def _merge_records(base: Record, ours: Record, theirs: Record) -> Record:
    faults = _merge(base.open, ours.open, theirs.open)
    for key in faults.keys() & ours.open.keys() & theirs.open.keys():
        logged = base.open[key].logged if key in base.open else {}
        faults[key] = _merge_fault(logged, ours.open[key], theirs.open[key])
    ended = _merge(*map(_ended_by_start, (base, ours, theirs)))
    totals = Counter(ours.totals) | Counter(theirs.totals)
    return Record(faults, tuple(ended.values()), _merge(base.recent, ours.recent, theirs.recent), totals, ours.jobs)


def _merge_fault(logged_before: Mapping[str, str], ours: Fault, theirs: Fault) -> Fault:
    latest = ours if theirs.seen.age_at(ours.seen) > 0 else theirs
    if ours.episode and theirs.episode and ours.episode.key == theirs.episode.key:
        latest = latest._replace(episode=ours.episode.joined(theirs.episode))
    return latest._replace(logged=_merge(logged_before, ours.logged, theirs.logged))


def _ended_by_start(record: Record) -> dict[object, Fault]:
    return {(fault.finding.id, fault.start.time): fault for fault in record.ended}


def _outline(state: State) -> object:
    """Return the parts of the state that must not be lost in a crash, or be missed by `run` and `ack`."""
    faults = {(key, fault.logged.get(SERVE)) for key, fault in state.faults.open.items() if fault.finding.is_alarm}
    logged = {event.identity for events in state.logged.values() for event in events}
    return set(state.samples), set(state.devices), faults, logged, state.outage, state.strikes


def _stamp(store: Store) -> object:
    try:
        status = os.stat(store.path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
