import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import grown, severity

RULE = "roce-congestion"


def after_a_minute(gbps, share):
    sent = int(gbps * 1e9 / 8 * 60)
    packets = sent // 4096
    return grown(
        gpu_server(2), port_xmit_data=sent // 4, port_xmit_packets=packets, rp_cnp_handled=int(packets * share)
    )


@pytest.mark.parametrize(
    ("gbps", "share", "expected"),
    [(130, 0.05, "info"), (130, 0.0001, None), (380, 0.05, None), (0.001, 0.5, None)],
    ids=["slowed", "few notifications", "still fast", "idle"],
)
def test_it_takes_many_notifications_and_a_slow_rail(gbps, share, expected):
    result = after_a_minute(gbps, share)
    assert (severity(result, RULE), result.why_unchecked(RULE)) == (expected, set())


def test_the_messages():
    assert_messages(RULE, slowed=after_a_minute(130, 0.05))
