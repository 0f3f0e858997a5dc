import pytest

from tests.checking import check, check_job_view


@pytest.mark.parametrize(
    "inherited",
    [
        {"SLURM_JOB_ID": 7, "SLURM_NNODES": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0},
        {"SLURM_NNODES": 2, "SLURM_PROCID": 0, "MASTER_ADDR": "gpu-01"},
        {"RANK": 0, "WORLD_SIZE": 64, "MASTER_ADDR": "a-pods-service"},
    ],
)
def test_torchrun_itself_is_no_rank(server, inherited):
    torchrun = {"env": inherited, "cpus": "8-15", "maps": ["/opt/libnccl.so.2", "/opt/libtorch_cuda.so"]}
    server.add_process(4000, **torchrun)
    assert not check(server).alarms  # it waits for the other hosts
    server.add_process(4000, **torchrun, opens=["/dev/nvidia0"])  # it has counted the GPUs
    server.add_job(
        env={name: inherited[name] for name in inherited if "SLURM" in name} | {"MASTER_ADDR": "gpu-01"}, parent=4000
    )
    assert not check(server).alarms and not check_job_view(server, pid=4000).alarms
    server.queue_pairs.clear()
    assert check(server).subjects("nccl-tcp-fallback-live") == {
        f"pid:{5000 + 100 * n}" for n in range(len(server.gpus))
    }
