import pytest

from hostcheck.rules.views.fabric.suggestion import suggest
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.rules.servers import OFI, efa_server, ipv6_server, odd_rail, switchless_server, with_nccl, with_plugin

PLAIN = {"NCCL_SOCKET_IFNAME": "=eno1", "NCCL_NET": "IB", "NCCL_IB_HCA": "=mlx5_0", "NCCL_IB_TC": "106"}


def suggested(server, **env):
    return {each.name: each.value for each in suggest(check_job_view(server, env=env).report.views)}


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"NCCL_IB_DISABLE": 1, "NCCL_NET": "Socket", "NCCL_IB_HCA": "rail0", "NCCL_SOCKET_IFNAME": "lo"},
        {"NCCL_IB_GID_INDEX": 1, "NCCL_IB_TC": 160, "NCCL_NET_GDR_LEVEL": "LOC", "NCCL_IB_ADDR_FAMILY": "AF_INET6"},
    ],
)
def test_suggested_settings_give_no_finding(server, wrong):
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    server.nccl_conf = wrong
    settings = suggested(server)
    assert check_job_view(server, env=settings).findings == check(server, env=settings).findings == ()


def test_a_default_is_named_only_where_a_setting_departs_from_it():
    assert suggested(gpu_server(1)) == suggested(gpu_server(1), NCCL_IB_DISABLE="0") == PLAIN
    wrong = {
        "NCCL_DMABUF_ENABLE": "0",
        "NCCL_IB_GID_INDEX": "1",
        "NCCL_NET_GDR_LEVEL": "LOC",
        "NCCL_IB_ADDR_FAMILY": "AF_INET6",
    }
    right = {
        "NCCL_DMABUF_ENABLE": "1",
        "NCCL_IB_GID_INDEX": "-1",
        "NCCL_NET_GDR_LEVEL": "PXB",
        "NCCL_IB_ADDR_FAMILY": "AF_INET",
    }
    assert suggested(gpu_server(1), **wrong) == PLAIN | right


def test_efa_and_a_host_without_a_fabric_get_no_verbs_settings():
    assert suggested(efa_server()) == {"NCCL_SOCKET_IFNAME": "=eno1", "FI_PROVIDER": "efa"}
    assert suggested(switchless_server(nic_nodes=())) == {"NCCL_SOCKET_IFNAME": "=eno1"}


@pytest.mark.parametrize(
    ("env", "network"), [({}, None), ({"NCCL_NET": "Socket"}, "IB"), ({"FI_PROVIDER": "tcp"}, "IB")]
)
def test_a_plugin_is_not_shut_out_unless_a_setting_must_be_undone(env, network):
    server = gpu_server(1)
    assert suggested(server, **with_plugin(server, OFI), **env).get("NCCL_NET") == network


@pytest.mark.parametrize(("version", "index"), [("2.21.4", "3"), ("2.21.5", None)])
def test_the_gid_is_pinned_only_for_an_old_nccl(version, index):
    assert suggested(with_nccl(gpu_server(2), version)).get("NCCL_IB_GID_INDEX") == index


def test_ipv6_is_asked_for_only_where_no_rail_has_ipv4():
    assert suggested(ipv6_server())["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"
    assert "NCCL_IB_ADDR_FAMILY" not in suggested(ipv6_server(2))


def test_a_class_is_of_no_use_where_every_nic_forces_one():
    assert "NCCL_IB_TC" not in suggested(gpu_server(2, forced_class=106))
    assert suggested(odd_rail(forced_class=106))["NCCL_IB_TC"] == "106"


@pytest.mark.parametrize(("nodes", "level"), [((0, 1), "PHB"), ((0,), "SYS")])
def test_the_level_reaches_the_farthest_gpu(nodes, level):
    assert suggested(switchless_server(nodes))["NCCL_NET_GDR_LEVEL"] == level
