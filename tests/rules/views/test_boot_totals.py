import pytest

from tests.builder import gpu_server
from tests.checking import check, later

TOTALS = [
    ("rdma-link-flapping", "link_downed", 140),
    ("rdma-link-errors", "symbol_error", 90_000),
    ("rdma-link-errors", "rx_crc_errors_phy", 4000),
    ("pcie-errors", "correctable", 50_000),
]


def with_totals(name, totals):
    server = gpu_server(len(totals))
    for nic, total in zip(server.nics, totals, strict=True):
        (nic.pci.aer if name == "correctable" else nic.counters)[name] = total
    return server


@pytest.mark.parametrize(("rule", "name", "total"), TOTALS)
def test_a_total_far_above_the_siblings_is_a_note_until_growth_can_be_seen(rule, name, total):
    first = check(server := with_totals(name, [2, total, 1, 2]))
    assert (first.notes, first.alarms) == ({rule}, set())
    assert "mlx5_1" in first.subjects(rule)
    assert not check(later(server), state=first.state).findings


@pytest.mark.parametrize(("rule", "name", "total"), TOTALS)
def test_totals_that_are_alike_or_small_are_no_note(rule, name, total):
    assert not check(with_totals(name, [total, total * 3, total, total])).findings
    assert not check(with_totals(name, [0, 5, 0, 0])).findings


def test_resized_rings_are_no_drops():
    assert not check(with_totals("carrier_down_count", [1, 140, 1, 1])).findings


@pytest.mark.parametrize(("total", "notes"), [(999, set()), (1000, {"rdma-link-flapping"})])
def test_far_above_is_ten_times(total, notes):
    assert check(with_totals("link_downed", [100, total, 100, 100])).notes == notes
