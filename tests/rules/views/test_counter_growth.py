from tests.checking import check
from tests.rules.results import grown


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
