from tests.builder import gpu_server
from tests.checking import check


def test_a_slow_rail_is_told_by_its_siblings_or_its_past(server):
    server.nics[2].gbps = 200
    assert check(server).subjects("rdma-rate-degraded") == {"mlx5_2", server.nics[2].pci.bdf}
    assert not check(gpu_server(1, gbps=200)).alarms
    assert check(gpu_server(1, gbps=200), state=check(gpu_server(1)).state).alarms == {"rdma-rate-degraded"}


def test_slow_rails_are_found_though_they_are_the_most(server):
    for nic in server.nics[:3]:
        nic.gbps = 200
    slow = [finding.label for finding in check(server).findings if finding.rule == "rdma-rate-degraded"]
    assert slow == ["mlx5_0", "mlx5_1", "mlx5_2"]


def test_one_faster_card_of_another_model_makes_no_rail_slow(server):
    server.nics[0].gbps, server.nics[0].pci.device = 800, 0x1023
    assert "rdma-rate-degraded" not in check(server).alarms
