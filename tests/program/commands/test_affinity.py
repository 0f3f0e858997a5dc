import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.pinning import gpu_of_rank
from hostcheck.rules.views.topology.placement import Placement
from tests.builder import gpu_server
from tests.checking import check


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
    with pytest.raises(InputError, match="sees 2"):
        gpu_of_rank(check(gpu_server(4)).report.views[Placement].gpus, 2)


def test_the_best_gpus_share_a_socket_and_have_working_nics(hostcheck, tmp_path):
    server = gpu_server(8)
    server.nics[1].state = "DOWN"
    out = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", 4, "--format", "env").out
    assert "CUDA_VISIBLE_DEVICES='4,5,6,7'" in out
