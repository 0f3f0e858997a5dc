import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.results import severity
from tests.rules.servers import (
    OFI,
    changed,
    desk_machine,
    efa_server,
    odd_rail,
    shared_switches,
    with_files,
    with_plugin,
)

RULE = "nccl-hca-selection"


def test_a_list_that_leaves_out_a_rail_is_one_finding(server):
    result = check(server, env={"NCCL_IB_HCA": "^mlx5_2"})
    assert [finding.rule for finding in result.findings] == ["nccl-hca-selection"]
    assert "NCCL_IB_HCA==mlx5_0,mlx5_1,mlx5_2,mlx5_3" in result.findings[0].fix


def test_a_job_on_one_gpu_needs_only_its_nic(server):
    assert not check_job_view(server, env={"CUDA_VISIBLE_DEVICES": "2", "NCCL_IB_HCA": "mlx5_2"}).alarms


def test_an_absent_list_that_mixes_link_layers_is_a_note_for_the_host_and_an_alarm_for_a_job():
    server = gpu_server(2, link_layer="InfiniBand")
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    assert (check(server).alarms, check(server).notes) == (set(), {"nccl-hca-selection"})
    assert check_job_view(server).alarms == {"nccl-hca-selection"}


def with_storage(gbps=100, is_close=False, **nic):
    server = gpu_server(2, **nic)
    server.add_nic(server.devices[1] if is_close else server.root_port(), model=0x101D, gbps=gbps)
    return server


@pytest.mark.parametrize(("is_close", "expected"), [(False, "info"), (True, "warning")])
def test_a_slower_nic_harms_a_job_only_where_it_is_as_close_as_a_rail(is_close, expected):
    assert severity(check_job_view(with_storage(is_close=is_close)), RULE) == expected


def test_a_further_nic_as_fast_as_the_rails_does_no_harm():
    assert severity(check_job_view(with_storage(gbps=400)), RULE) is None


def test_a_list_need_not_name_a_rail_that_is_down():
    assert severity(check(odd_rail(state="DOWN"), env={"NCCL_IB_HCA": "^mlx5_1"}), RULE) is None


def test_gpus_that_share_nics_need_one_each():
    server, env = shared_switches(nics=(2, 2), gpus=2), {"NCCL_IB_HCA": "^mlx5_1"}
    assert check_job_view(server, env=env).alarms == {RULE}
    assert not check_job_view(server, env=env | {"CUDA_VISIBLE_DEVICES": "1"}).alarms


def test_tcp_is_not_judged_and_efa_has_no_list():
    efa = efa_server()
    assert check(efa, env=with_plugin(efa, OFI) | {"NCCL_IB_HCA": "=mlx5_0"}).results[RULE] == "pass"
    assert check(gpu_server(1), env={"NCCL_IB_DISABLE": "1"}).results[RULE] == "not-applicable"


def test_the_messages():
    mixed = check_job_view(odd_rail(link_layer="InfiniBand"), env={"NCCL_IB_HCA": "mlx5"})
    assert_messages(
        RULE,
        a_rail_left_out=check(changed(gpu_server(2), nccl_conf={"NCCL_IB_HCA": "^mlx5_1"})),
        a_rail_without_its_node=check(with_files(gpu_server(2), {"/dev/infiniband/uverbs1": None})),
        a_slow_nic_listed=check(with_storage(), env={"NCCL_IB_HCA": "mlx5"}),
        ethernet_beside_infiniband=check_job_view(with_storage(link_layer="InfiniBand")),
        one_rail_on_infiniband=mixed,
    )


def test_one_port_on_two_pcie_links_needs_both_halves():
    server = desk_machine()
    assert RULE not in check(server).alarms
    server.nccl_conf["NCCL_IB_HCA"] = "mlx5_0"
    finding = check(server).finding(RULE)
    assert "one port on two PCIe links" in finding.evidence[1]
    assert "NCCL_IB_HCA==mlx5_0,mlx5_1 " in finding.advice


def test_one_pcie_link_is_enough_if_it_fills_the_port():
    server = changed(desk_machine(), nccl_conf={"NCCL_IB_HCA": "mlx5_0"})
    for nic in server.nics:
        nic.gbps = 100
    assert RULE not in check(server).alarms
