import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import grown

RULE = "rdma-link-errors"


@pytest.mark.parametrize(
    ("counter", "seconds", "most"),
    [
        ("symbol_error", 60, 600),
        ("port_rcv_errors", 60, 600),
        ("rx_crc_errors_phy", 10, 2),
        ("rx_crc_errors_phy", 3600, 120),
        ("link_error_recovery", 10, 5),
        ("link_error_recovery", 1200, 100),
        ("local_link_integrity_errors", 60, 0),
        ("excessive_buffer_overrun_errors", 60, 0),
    ],
)
def test_each_counter_has_its_limit(counter, seconds, most):
    results = [grown(gpu_server(2), seconds, **{counter: count}).results[RULE] for count in (most, most + 1)]
    assert results == ["pass", "fail"]


def test_the_messages():
    assert_messages(RULE, two_counters=grown(gpu_server(2), symbol_error=5000, rx_crc_errors_phy=30))
