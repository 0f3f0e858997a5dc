import pytest

from tests.builder import Server
from tests.checking import check


@pytest.mark.parametrize(("gpus", "severities"), [(1, []), (2, ["info"]), (4, ["info"]), (5, ["warning"])])
def test_oversubscription_warns_above_four_to_one(gpus, severities):
    server = Server()
    switch = server.switch()
    for _ in range(gpus):
        server.add_gpu(switch)
    assert [finding.severity for finding in check(server).findings] == severities
