import json
import os
import threading

import pytest

from hostcheck.collectors.host import collect
from hostcheck.state.encoding import decode, encode
from hostcheck.state.faults import Record
from hostcheck.state.store import Store
from tests.builder import gpu_server
from tests.checking import acknowledged, check, later


@pytest.fixture
def flapped():
    """A server just after a flap, and the state of the run that saw it."""
    before = gpu_server(2)
    after = later(before)
    after.nics[0].counters["link_downed"] = 1
    return after, check(after, state=check(before).state).state


def test_an_event_is_held_for_an_hour_with_when_it_was_first_seen(flapped):
    server, state = flapped
    held = check(later(server, 3500), state=decode(json.loads(json.dumps(encode(state)))))
    assert held.finding("rdma-link-flapping").first_seen == 1790000000 + server.uptime
    assert not check(later(server, 3700), state=held.state).findings


def test_an_event_that_recurs_keeps_its_first_time(flapped):
    server, state = flapped
    again = later(server, 3000)
    again.nics[0].counters["link_downed"] = 2
    (finding,) = check(later(again, 3000), state=check(again, state=state).state).findings
    assert (finding.first_seen, finding.last_seen) == (1790000000 + server.uptime, 1790000000 + again.uptime)


def test_ack_clears_events_and_lost_devices(flapped):
    server, state = flapped
    server = later(server)
    server.remove(server.gpus[1])
    result = check(server, state=state)
    assert result.alarms == {"rdma-link-flapping", "device-missing"}
    assert not check(later(server), state=acknowledged(result.state, result.report)).alarms


def test_the_ack_command_says_what_it_cleared(hostcheck, flapped, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path))
    with (store := Store(str(tmp_path), print)).locked():
        store.save(flapped[1])
    assert "There was no finding to clear" in hostcheck("ack", "pfc-storm").out
    assert "Cleared rdma-link-flapping: mlx5_0" in hostcheck("ack").out
    assert not store.load().faults.open


def test_a_manual_run_does_not_use_up_the_timers_baseline():
    server = gpu_server(1)
    state = check(server, track="timer").state
    for seconds in (270, 285, 298):
        state = check(later(server, seconds), state=state).state
    assert state.history(collect(later(server, 300).capture()).clock, "timer").baseline.uptime == server.uptime


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "samples": 3', b'{"format": 1}', b"[]", b"\xff\x00"])
def test_a_damaged_file_is_set_aside_with_a_warning(tmp_path, damage):
    (tmp_path / "state.json").write_bytes(damage)
    with Store(str(tmp_path), (warnings := []).append).locked() as state:
        assert not state.devices
    assert ((tmp_path / "state.json.damaged").read_bytes(), len(warnings)) == (damage, 1)


def test_a_newer_releases_file_is_left_alone(tmp_path, flapped):
    (path := tmp_path / "state.json").write_text('{"format": 99}')
    with (store := Store(str(tmp_path), (warnings := []).append)).locked():
        assert not store.save(flapped[1])
    assert (path.read_text(), "format 99" in warnings[0]) == ('{"format": 99}', True)


@pytest.mark.parametrize("failure", [OSError(5, "Input/output error"), KeyboardInterrupt()])
def test_a_failed_write_or_a_kill_leaves_the_last_state_whole(tmp_path, flapped, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    with (store := Store(str(tmp_path), (warnings := []).append)).locked():
        store.save(flapped[1])
        monkeypatch.setattr(os, "fsync", fail)
        try:
            store.save(flapped[1]._replace(faults=Record()))
        except KeyboardInterrupt:
            warnings.append("killed")
    assert (store.load(), len(warnings), sorted(os.listdir(tmp_path))) == (flapped[1], 1, ["state.json", "state.lock"])


def test_on_a_full_disk_the_samples_make_room_for_a_fault(tmp_path, flapped, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    with (store := Store(str(tmp_path), print)).locked():
        store.save(flapped[1]._replace(faults=Record()))
        monkeypatch.setattr(os, "fsync", fail)
        assert store.save(flapped[1]._replace(samples=dict.fromkeys("abcdef", flapped[1].samples["manual"])))
    assert store.load() == flapped[1]._replace(samples={})


def test_runs_at_once_lose_nothing(tmp_path, flapped):
    def add_a_device():
        with (store := Store(str(tmp_path), print)).locked() as state:
            store.save(state._replace(devices=(*state.devices, flapped[1].devices[0])))

    threads = [threading.Thread(target=add_a_device) for _ in range(8)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(Store(str(tmp_path), print).load().devices) == 8


def test_ack_refuses_a_device_that_the_host_never_had(hostcheck):
    ran = hostcheck("ack", "gpu-errors", "--device", "mlx5_99")
    assert ran.status == 3 and 'no device "mlx5_99"' in ran.err
