import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import grown
from tests.rules.servers import odd_rail

RULE = "rdma-transport-errors"


def test_a_lossy_fabric_may_lose_packets():
    assert not grown(gpu_server(2, pfc=()), packet_seq_err=10**6, rx_prio3_discards=50).findings


@pytest.mark.parametrize(
    ("counter", "most", "traffic"),
    [
        ("local_ack_timeout_err", 60, {}),
        ("roce_slow_restart", 600, {}),
        ("port_xmit_discards", 6000, {}),
        ("req_transport_retries_exceeded", 0, {}),
        ("packet_seq_err", 100, {"port_xmit_packets": 1000}),
        ("packet_seq_err", 1000, {"port_xmit_packets": 10**8 + 10}),
        ("out_of_sequence", 1000, {"port_rcv_packets": 10**8 + 10}),
    ],
)
def test_each_counter_has_its_limit(counter, most, traffic):
    results = [grown(gpu_server(2), **{counter: count}, **traffic).results[RULE] for count in (most, most + 1)]
    assert results == ["pass", "fail"]


def test_sequence_errors_count_by_the_rails_own_pfc():
    assert RULE not in grown(odd_rail(pfc=()), packet_seq_err=5000).alarms
    assert RULE in grown(odd_rail({"pfc": ()}, pfc=(3,)), packet_seq_err=5000).alarms


def test_the_messages():
    assert_messages(RULE, timeouts=grown(gpu_server(2), local_ack_timeout_err=900, req_transport_retries_exceeded=2))
