import pytest

from tests.checking import check, later


@pytest.mark.parametrize(
    ("errors", "severities"),
    [
        ({"correctable": 9005}, []),
        ({"correctable": 9500}, ["warning"]),
        ({"nonfatal": 1}, ["warning"]),
        ({"fatal": 1}, ["critical"]),
    ],
)
def test_aer_is_judged_by_growth_at_either_end(server, errors, severities):
    server.nics[2].port.aer = {"correctable": 9000}
    after = later(server)
    after.nics[2].port.aer |= errors
    assert [each.severity for each in check(after, since=server).findings if "mlx5_2" in each.subjects] == severities


@pytest.mark.parametrize(("recoveries", "result"), [(3, "pass"), (3000, "fail")])
def test_a_nic_shows_its_links_errors_where_aer_counts_none(server, recoveries, result):
    after = later(server)
    after.nics[2].counters["rx_pci_signal_integrity"] = recoveries
    assert check(after, since=server).results["pcie-errors"] == result
