"""A cycle takes over what has not changed, and says the same as one that computes everything."""

import gc

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.daemon.watcher import Watcher
from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.report import json
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.state.memory import SERVE, State
from tests.builder import gpu_server
from tests.checking import later
from tests.program.daemon.agents import Following, Watched
from tests.sick_hosts import FAULTS


def test_each_fault_and_its_repair_are_reported_as_by_a_fresh_run():
    healthy, state, last = gpu_server(2), State(), None
    for step, fault in enumerate(step for each in FAULTS.values() for step in (each, None)):
        server = later(healthy, 60 * step)
        if fault:
            fault(server)
        host = collect(server.capture())
        fresh, _ = judge_with_state(host, Policy(), state, SERVE)
        last, state = judge_with_state(host, Policy(), state, SERVE, last=last)
        assert (json.render(last), prometheus.render(last)) == (json.render(fresh), prometheus.render(fresh))


def test_what_rests_on_no_counter_is_not_computed_again():
    watched = Watched(gpu_server(2))
    watched.cycle(2)
    before = {kind: watched.latest.result.report.views[kind] for kind in (Rails, CounterGrowth)}
    watched.cycle(5)
    after = watched.latest.result.report.views
    assert after[Rails] is before[Rails]
    assert after[CounterGrowth] is not before[CounterGrowth]


@pytest.fixture
def garbage():
    """Counts the objects that only a full collection would free, which a daemon may not see for days."""
    gc.disable()
    yield gc.collect
    gc.enable()


def test_a_cycle_that_confirms_a_new_alarm_leaves_no_report_behind(garbage):
    watched = Watched(gpu_server(2))
    watched.cycle(2)
    garbage()
    watched.server.nics[0].counters["link_downed"] = 9
    watched.cycle()
    assert watched.alarms == {"rdma-link-flapping"}
    assert garbage() < 100


def test_watch_takes_over_what_has_not_changed(garbage):
    watcher = Watcher(Following(gpu_server(2)), Policy(), State(), 1)
    watcher.next_interval()
    rails = watcher.report.views[Rails]
    garbage()
    watcher.next_interval()
    assert watcher.report.views[Rails] is rails
    assert garbage() < 100


def test_what_is_read_on_demand_is_the_present_runs_and_counts_as_read():
    def on_demand(views):
        return lambda: views[str]

    first = Views("first")
    answer = first.once("key", on_demand)
    second = Views("second", earlier=first)
    assert second.once("key", on_demand) is answer
    assert answer() == "second"
    assert Views("third", earlier=second).once("key", on_demand)() == "third"


def test_a_bug_is_not_remembered():
    first = Views()
    with pytest.raises(ZeroDivisionError):
        first.once("key", lambda views: 1 / 0)
    assert Views(earlier=first).once("key", lambda views: 1) == 1
