import pytest

from hostcheck.state.store import Store
from tests.builder import gpu_server
from tests.checking import acknowledged, check
from tests.program.daemon.agents import Watched


class CountingStore(Store):
    writes = 0

    def save(self, state):
        self.writes += 1
        return super().save(state)


@pytest.fixture
def store(tmp_path):
    return CountingStore(str(tmp_path), pytest.fail)


@pytest.fixture
def watched(store):
    return Watched(gpu_server(2), store)


def flap(watched):
    watched.server.nics[0].counters["link_down_events_phy"] = 1
    watched.cycle()
    assert watched.alarms == {"rdma-link-flapping"}


def test_a_quiet_host_is_written_once_in_five_minutes(watched, store):
    watched.cycle(19)
    assert store.writes == 1
    watched.cycle()
    assert store.writes == 2


def test_an_event_is_written_at_once_and_outlasts_a_restart(watched, store):
    flap(watched)
    watched.cycle(3)
    assert store.writes == 2
    watched.server.boot_id = "boot-2"
    assert Watched(watched.server, store).alarms == {"rdma-link-flapping"}


@pytest.mark.parametrize("cycles_before", [0, 5])
def test_ack_reaches_a_running_daemon(watched, store, cycles_before):
    flap(watched)
    watched.cycle(cycles_before)
    with store.locked() as state:
        store.save(acknowledged(state, watched.latest.result.report))
    watched.cycle(2)
    assert not watched.alarms and not store.load().faults.open


def test_the_timer_and_the_daemon_keep_each_others_records(watched, store):
    watched.cycle(5)
    with store.locked() as state:
        store.save(check(watched.server, state=state, track="timer").state)
    flap(watched)
    state = store.load()
    assert set(state.samples) == {"timer", "serve"} and state.runs == {"serve": 7, "timer": 1}


def test_a_state_folder_that_cannot_be_written_costs_no_event_and_floods_no_log(tmp_path):
    (tmp_path / "file").touch()
    warnings = []
    watched = Watched(gpu_server(2), Store(f"{tmp_path}/file/state", warnings.append))
    flap(watched)
    watched.cycle(12)
    assert watched.alarms == {"rdma-link-flapping"} and len(warnings) == 2
