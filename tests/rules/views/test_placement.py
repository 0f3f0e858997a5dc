from tests.checking import check
from tests.rules.results import placed
from tests.rules.servers import shared_switches


def test_nics_are_shared_out_evenly():
    assert [nic for nic, _ in placed(check(shared_switches()))] == [f"mlx5_{n}" for n in (0, 1, 0, 1, 2, 3, 2, 3)]
