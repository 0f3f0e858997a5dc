import re

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.pinning import gpu_of_rank
from hostcheck.rules.views.topology.placement import Placement
from tests.builder import gpu_server
from tests.checking import check
from tests.sick_hosts import FAULTS


@pytest.mark.parametrize(
    ("visible", "rank", "gpu"),
    [(None, 3, 3), ("3,1", 0, 3), ("3,1", 1, 1), ("2", 5, 2), ("GPU-00000002,GPU-00000000", 1, 0), ("1,x,2", 0, 1)],
)
def test_a_ranks_gpu_follows_the_visible_devices(monkeypatch, visible, rank, gpu):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_of_rank(check(gpu_server(4)).report.views[Placement].gpus, rank).gpu.number == gpu


def test_a_rank_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(InputError, match="sees only 2"):
        gpu_of_rank(check(gpu_server(4)).report.views[Placement].gpus, 2)


def test_the_best_gpus_share_a_socket_and_have_working_nics(hostcheck, tmp_path):
    server = gpu_server(8)
    server.nics[1].state = "DOWN"
    out = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", 4, "--format", "env").out
    assert "CUDA_VISIBLE_DEVICES='4,5,6,7'" in out


@pytest.mark.parametrize("rule", ["gpu-errors", "pcie-link-degraded", "rdma-rate-degraded", "pfc-disabled"])
def test_a_faulty_gpu_and_one_with_a_faulty_nic_are_passed_over(hostcheck, tmp_path, rule):
    FAULTS[rule](server := gpu_server(4))
    ran = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", 2, "--format", "env")
    assert "CUDA_VISIBLE_DEVICES='2,3'" in ran.out
    assert f"is passed over: {rule}" in ran.err


def test_where_a_fault_cannot_be_avoided_the_least_is_taken_and_named(hostcheck, tmp_path):
    FAULTS["gpu-errors"](server := gpu_server(2))
    server.nics[1].state = "DOWN"
    ran = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", 1, "--format", "env")
    assert "CUDA_VISIBLE_DEVICES='1'" in ran.out
    assert "GPU1 is taken for want of a better one: rdma-port-down" in ran.err


@pytest.mark.parametrize(
    ("first", "listed"),
    [
        (rb"\g<0>", "2,3"),
        (rb"", "GPU-00000002-0000,GPU-00000003-0000"),
        (rb"\1<performance_state>GPU is lost</performance_state></gpu>", "GPU-00000002-0000,GPU-00000003-0000"),
    ],
    ids=["healthy", "not listed", "lost"],
)
def test_beside_a_gpu_that_cuda_does_not_count_the_others_go_by_uuid(hostcheck, tmp_path, first, listed):
    server, smi = gpu_server(4), "/commands/nvidia-smi_-q_-x"
    server.nics[0].state = "DOWN"
    server.files[smi] = re.sub(rb"(?s)(<gpu id.*?</uuid>).*?</gpu>", first, server.tree().files[smi], count=1)
    ran = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", 2, "--format", "env")
    assert f"CUDA_VISIBLE_DEVICES='{listed}'" in ran.out


@pytest.mark.parametrize(("state", "listed"), [("P0", "0,1,2"), ("GPU is lost", "GPU-00000001-0000,GPU-00000002-0000")])
def test_the_whole_environment_leaves_a_dead_gpu_out(hostcheck, tmp_path, state, listed):
    server, smi = gpu_server(3), "/commands/nvidia-smi_-q_-x"
    server.files[smi] = re.sub(r"(?<=<performance_state>)[^<]*", state, server.tree().files[smi].decode(), count=1)
    ran = hostcheck("affinity", "--from", server.write(tmp_path), "--format", "env")
    assert f"CUDA_VISIBLE_DEVICES='{listed}'" in ran.out
    assert ("GPU0 is passed over" in ran.err) == (state != "P0")
