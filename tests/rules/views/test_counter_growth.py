import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.rules.results import grown
from tests.rules.servers import odd_rail, port_folder


def test_totals_are_never_judged(server):
    server.nics[1].counters = {"symbol_error": 60000, "link_downed": 40}
    assert check(server).results["rdma-link-errors"] == "skipped"
    assert grown(server).results["rdma-link-errors"] == "pass"


def test_a_short_interval_is_unchecked(server):
    assert grown(server, seconds=5, link_downed=1).results["rdma-link-flapping"] == "skipped"


def test_a_wrap_or_a_saturated_counter_is_unchecked(server):
    server.nics[1].counters = {"local_ack_timeout_err": 2**32 - 5, "excessive_buffer_overrun_errors": 15}
    result = grown(server, local_ack_timeout_err=700)
    assert not result.findings
    assert result.why_unchecked("rdma-transport-errors") == {"the counter has restarted"}
    assert result.why_unchecked("rdma-link-errors") == {"the counter is saturated"}


@pytest.mark.parametrize(("seconds", "result"), [(9.9, "skipped"), (10, "fail")])
def test_ten_seconds_are_enough(seconds, result):
    assert grown(gpu_server(2), seconds, link_downed=1).results["rdma-link-flapping"] == result


@pytest.mark.parametrize(
    ("fallen", "result"), [({"np_cnp_sent": 0}, "fail"), ({"np_cnp_sent": 0, "rp_cnp_handled": 0}, "skipped")]
)
def test_one_counter_that_falls_has_wrapped_and_two_were_reset(fallen, result):
    server = odd_rail(counters={"np_cnp_sent": 1, "rp_cnp_handled": 1})
    assert grown(server, link_downed=1, **fallen).results["rdma-link-flapping"] == result


def test_a_counter_that_reaches_its_ceiling_has_still_risen():
    assert grown(gpu_server(2), excessive_buffer_overrun_errors=15).alarms == {"rdma-link-errors"}


def test_a_driver_without_the_counters_is_unchecked():
    assert grown(gpu_server(2, pfc=())).why_unchecked("pfc-storm") == {"the driver has no such counters"}


@pytest.mark.parametrize(
    ("counter", "rule"), [("counters/symbol_error", "rdma-link-errors"), ("counters/link_downed", "rdma-link-flapping")]
)
def test_a_counter_that_the_earlier_reading_lacks_is_unchecked(counter, rule):
    after = later(server := gpu_server(1))
    server.files[f"{port_folder(server.nics[0])}/{counter}"] = None
    assert check(after, since=server).why_unchecked(rule) == {"the earlier reading lacks this counter"}
