import pytest

from tests.builder import gpu_server
from tests.checking import check


def test_a_down_rail_is_one_finding(server):
    server.nics[1].state = "DOWN"
    result = check(server)
    assert [(finding.rule, finding.scope) for finding in result.findings] == [("rdma-port-down", "node")]
    assert "leaf-1 port swp1" in result.findings[0].fix


def test_no_subnet_manager_is_the_networks_fault():
    server = gpu_server(2, link_layer="InfiniBand", state="INIT")
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    result = check(server, env={"NCCL_IB_HCA": "mlx5_0,mlx5_1"})
    assert {(finding.rule, finding.scope) for finding in result.findings} == {("rdma-port-down", "network")}


@pytest.mark.parametrize("rails", [1, 4])
def test_links_get_time_after_boot(server, rails):
    before, server.uptime = check(server).state, 40
    for nic in server.nics[:rails]:
        nic.state = "DOWN"
    result = check(server, state=before)
    assert (result.alarms, result.results["rdma-port-down"]) == (set(), "skipped")
