"""What `watch` measures between two readings."""

import pytest

from hostcheck.checking import judge
from hostcheck.collectors.fact import Known
from hostcheck.collectors.host import collect
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.traffic.rates import Interval, Reading
from tests.builder import gpu_server
from tests.checking import later
from tests.job_hosts import GB, SS, carry
from tests.rules.servers import port_folder, shared_switches, with_files, with_job

SECONDS = 2  # by the reader's own clock


def between(before, after, interface_bytes=({}, {})):
    readings = []
    for server, counts, taken in zip((before, after), interface_bytes, (10, 10 + SECONDS), strict=True):
        readings.append(Reading(collect(server.capture()), counts, taken))
    return Interval(*readings, judge(readings[1].host, Policy(), History(), rules=[]).views)


def after_a_second(server, *sent, **counters):
    after = later(server, 1)
    for nic, count in zip(after.nics, sent, strict=False):
        carry(nic, int(count))
    after.nics[0].counters |= counters
    return between(server, after)


@pytest.mark.parametrize(("sent", "state"), [(4.9 * GB, "ok"), (5.1 * GB, "idle")])
def test_a_rail_is_idle_only_beside_one_at_a_tenth_of_its_rate(sent, state):
    assert [rail.state for rail in after_a_second(gpu_server(2), sent).rails] == ["ok", state]


@pytest.mark.parametrize(("way", "state"), [("rx", "paused"), ("tx", "pausing")])
def test_a_rail_is_paused_from_the_warning_share_and_never_for_more_than_all_the_time(way, state):
    limit = round(Policy().thresholds.pause_warning_share * 10**6)
    rails = []
    for microseconds in (limit - 10, limit + 10, 3 * 10**6):
        rails += after_a_second(gpu_server(1), **{f"{way}_prio3_pause_duration": microseconds}).rails
    assert [rail.state for rail in rails] == ["ok", state, state]
    assert getattr(rails[-1], f"{state}_share") == 1


def test_a_rail_with_half_of_its_counters_is_unknown():
    server = gpu_server(1)
    after = later(server)
    server.files[f"{port_folder(server.nics[0])}/counters/port_rcv_data"] = "N/A"
    (rail,) = between(server, after).rails
    assert (rail.state, rail.sent_gbps, rail.received_gbps) == ("unknown", 0, None)


@pytest.mark.parametrize("without_uptime", [0, 1])
def test_the_readers_clock_stands_in_for_an_uptime(without_uptime):
    servers = gpu_server(1), later(gpu_server(1))
    servers[without_uptime].files["/proc/uptime"] = None
    assert between(*servers).seconds == SECONDS


def test_a_nic_that_no_gpu_was_given_shows_the_gpus_near_it():
    assert [rail.gpus for rail in after_a_second(shared_switches((2,), gpus=1)).rails] == [(0,), (0,)]


@pytest.mark.parametrize(
    ("counts", "gbps"), [((GB, 2 * GB), 4), ((GB, GB), 0), ((GB, 0), None), ((None, GB), None), ((GB, None), None)]
)
def test_a_software_rail_is_measured_on_its_interface(counts, gbps):
    server = gpu_server(1, name="rxe0")
    nic = server.nics[0]
    server.links[f"{nic.pci.folder}/infiniband/rxe0/device"] = "/sys/devices/virtual"
    with_files(server, {f"{nic.pci.folder}/infiniband/rxe0/parent": "rail0"})
    readings = [{} if count is None else {("rail0", "sent_bytes"): Known(count, "rail0")} for count in counts]
    (rail,) = between(server, later(server), readings).rails
    assert rail.sent_gbps == (gbps and pytest.approx(gbps))


def test_connections_that_the_first_reading_could_not_see_have_no_rate():
    server = with_job(gpu_server(1), uses_rdma=False)
    after = later(server)
    (job,) = between(with_files(server, {SS: None}), after).jobs
    assert (job.transport, job.tcp_gbps) == ("socket", None)
