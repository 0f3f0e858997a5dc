from tests.builder import gpu_server
from tests.checking import check, check_job_view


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
