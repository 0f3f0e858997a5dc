import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import grown, grown_statistics, severity

RULE = "pfc-storm"


@pytest.mark.parametrize("way", ["rx", "tx"])
@pytest.mark.parametrize(
    ("seconds", "expected"), [(4.99, None), (5.01, "warning"), (49.99, "warning"), (50, "critical")]
)
def test_a_twentieth_of_the_time_warns_and_half_is_critical(way, seconds, expected):
    result = grown(gpu_server(2), 100, **{f"{way}_prio3_pause_duration": round(seconds * 10**6)})
    assert severity(result, RULE) == expected


@pytest.mark.parametrize("way", ["rx", "tx"])
def test_the_worst_priority_counts_and_never_for_more_than_all_the_time(way):
    counters = {f"{way}_prio3_pause_duration": 6 * 10**6, f"{way}_prio4_pause_duration": 70 * 10**6}
    assert "100%" in grown(gpu_server(2, pfc=(3, 4)), **counters).finding(RULE).what


def test_the_messages():
    assert_messages(
        RULE,
        received=grown(gpu_server(2), rx_prio3_pause_duration=40 * 10**6, rx_prio3_discards=5),
        sent=grown(gpu_server(2), tx_prio3_pause_duration=6 * 10**6, outbound_pci_stalled_wr_events=20),
        a_stalled_nic=grown_statistics(gpu_server(2), tx_pause_storm_warning_events=2),
    )
