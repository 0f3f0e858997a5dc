import pytest

from tests.builder import gpu_server
from tests.fleets import alarms, compare, report_of


@pytest.fixture(scope="module")
def kinds():
    """How many kinds are found among four usual hosts and some that differ in these facts."""
    usual = report_of(gpu_server(8))

    def count(odd_hosts, **facts):
        odd = usual | {"inventory": usual["inventory"] | {"facts": usual["inventory"]["facts"] | facts}}
        reports = [report | {"host": f"h{n}"} for n, report in enumerate([usual] * 4 + [odd] * odd_hosts)]
        return 1 if alarms(compare(reports)) else 2

    return count


@pytest.mark.parametrize(
    ("hosts", "facts", "expected"),
    [
        (3, {"gpus": "5", "gpu_numa": "4+1"}, 1),
        (1, {"gpus": "6", "gpu_numa": "3+3"}, 1),
        (1, {"gpus": "4", "gpu_numa": "2+2"}, 2),
        (1, {"gpus": "4", "gpu_numa": "3+1"}, 1),
        (2, {"gpus": "4", "gpu_numa": "4"}, 1),
        (3, {"gpus": "4", "gpu_numa": "4"}, 2),
        (1, {"nics": "2", "nic_numa": "1+1"}, 2),
        (1, {"product": "Other 4U", "bios": "9"}, 2),
        (1, {"nic_id": "15b3:1023"}, 2),
    ],
)
def test_a_few_lopsided_hosts_have_lost_devices_and_even_ones_are_another_build(kinds, hosts, facts, expected):
    assert kinds(hosts, **facts) == expected
