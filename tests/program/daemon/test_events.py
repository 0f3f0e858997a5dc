import os
import sys
from types import SimpleNamespace

import pytest

from hostcheck.collectors.machine import kmsg
from hostcheck.daemon import events, loop


class Over(Exception):
    pass


def cycles_with(monkeypatch, event_times, until):
    """When cycles run at an interval of 60 s, and which of them read everything."""
    now, pending, cycles, forgotten = [0], list(event_times), [], []

    def select(descriptors, _, __, timeout):
        is_event = pending and pending[0] <= now[0] + timeout
        now[0] = pending.pop(0) if is_event else now[0] + timeout
        if now[0] > until:
            raise Over
        return [7] if is_event else [], [], []

    monkeypatch.setattr(loop, "select", SimpleNamespace(select=select))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now[0]))
    facts = SimpleNamespace(forget=lambda: forgotten.append(now[0]))
    agent = SimpleNamespace(cycle=lambda: cycles.append(now[0]), facts=facts)
    with pytest.raises(Over):
        loop.run_cycles(agent, 60, 3, [SimpleNamespace(fileno=lambda: 7, has_news=lambda: True)], pytest.fail)
    return cycles, forgotten


def test_a_burst_of_events_brings_one_whole_reading_a_second_later(monkeypatch):
    assert cycles_with(monkeypatch, [20, 20.1, 20.5], until=100) == ([0, 21, 81], [21])


def test_a_flood_of_events_brings_one_every_ten_seconds(monkeypatch):
    assert cycles_with(monkeypatch, [n / 2 for n in range(2, 70)], until=35)[1] == [2, 12, 22, 32]


@pytest.mark.parametrize(
    ("paths", "is_news"),
    [([], False), (["/devices/virtual/net/veth1"], False), (["/devices/pci0000:17/0000:17:01.0"], True)],
)
def test_containers_interfaces_are_no_news(monkeypatch, paths, is_news):
    queue = iter([SimpleNamespace(device_path=path) for path in paths])
    monitor = SimpleNamespace(filter_by=len, start=list, poll=lambda _: next(queue, None))
    sources = {"kernel": monitor}
    fake = SimpleNamespace(Context=object, Monitor=SimpleNamespace(from_netlink=lambda _, source: sources[source]))
    monkeypatch.setitem(sys.modules, "pyudev", fake)
    assert events.DeviceWatch().has_news() == is_news


def test_only_an_xid_in_the_log_is_news(monkeypatch, tmp_path):
    os.mkfifo(log := tmp_path / "kmsg")
    monkeypatch.setattr(kmsg, "DEVICE", str(log))
    with pytest.raises(OSError, match="not the kernel's log device"):
        events.XidWatch()
    monkeypatch.setattr(events, "_KMSG_NUMBER", 0)
    monkeypatch.setattr(os, "lseek", lambda *_: 0)
    watch = events.XidWatch()
    with open(watch.fileno(), "rb"), open(log, "wb", buffering=0) as kernel:
        kernel.write(b"6,1,5,-;eth0: link up\n")
        assert not watch.has_news()
        kernel.write(b"4,2,6,-;NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus.\n")
        assert watch.has_news() and not watch.has_news()
