import pytest

from tests.builder import Server, gpu_server
from tests.checking import check, check_job_view
from tests.rules.servers import with_files, with_process

NCCL = ["/opt/libnccl.so.2"]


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


def with_ranks(*environments, gpus=2, **process):
    """None of them holds a queue pair."""
    server = gpu_server(gpus)
    for number, env in enumerate(environments):
        server.add_process(4000 + number, env=env, maps=NCCL, **process)
    return server


@pytest.mark.parametrize(
    ("sizes", "result"),
    [
        ({"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, "not-applicable"),
        ({"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}, "fail"),
        ({"PMI_SIZE": 2, "MPI_LOCALNRANKS": 1}, "fail"),
        ({"WORLD_SIZE": 1}, "not-applicable"),
        ({"WORLD_SIZE": 2}, "skipped"),
        ({"WORLD_SIZE": 3}, "fail"),
        ({"WORLD_SIZE": 8, "SLURM_NNODES": 1}, "not-applicable"),
        ({"SLURM_STEP_NUM_NODES": 1, "SLURM_NNODES": 4}, "not-applicable"),
        ({"SLURM_NNODES": 2}, "fail"),
        ({}, "skipped"),
    ],
)
def test_a_job_spans_hosts_if_it_is_larger_than_its_part_here(sizes, result):
    assert check(with_ranks({"RANK": 0} | sizes)).results["nccl-tcp-fallback-live"] == result


def test_a_job_whose_ranks_are_all_here_is_on_one_host():
    server = with_ranks(*({"RANK": rank, "WORLD_SIZE": 3} for rank in range(3)))
    assert check(server).results["nccl-tcp-fallback-live"] == "not-applicable"


def test_a_ranks_workers_are_no_ranks_but_their_queue_pairs_count():
    env = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 8}
    server = with_process(with_ranks(env), 4500, env=env, maps=NCCL, parent=4000)
    assert check(server).subjects("nccl-tcp-fallback-live") == {"pid:4000"}
    server.queue_pairs.append({"ifname": "mlx5_0", "type": "RC", "state": "RTS", "pid": 4500})
    assert not check(server).alarms


def test_each_job_is_judged_alone_and_a_pid_shows_only_its_own():
    server = with_ranks(*({"RANK": 0, "WORLD_SIZE": 8, "MASTER_PORT": port} for port in (29500, 29501)))
    server.queue_pairs.append({"ifname": "mlx5_0", "type": "RC", "state": "RTS", "pid": 4000})
    assert check(server).subjects("nccl-tcp-fallback-live") == {"pid:4001"}
    assert [check_job_view(server, pid=pid).alarms for pid in (4000, 4001, None)] == [
        set(),
        {"nccl-tcp-fallback-live"},
        set(),
    ]


@pytest.mark.parametrize(
    ("env", "opened", "gpu"),
    [
        ({"LOCAL_RANK": 2}, [], 2),
        ({"LOCAL_RANK": 2}, [1], 1),
        ({"LOCAL_RANK": 1}, [2, 3], 3),
        ({"LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": "3,1"}, [0, 1, 2, 3], 3),
        ({"SLURM_LOCALID": 1, "CUDA_VISIBLE_DEVICES": "3, 1"}, [], 1),
        ({"LOCAL_RANK": 3, "CUDA_VISIBLE_DEVICES": "2"}, [], 2),
        ({"LOCAL_RANK": 1, "CUDA_VISIBLE_DEVICES": "2,4,1"}, [], 2),
        ({"LOCAL_RANK": 1, "CUDA_VISIBLE_DEVICES": "2,,1"}, [], 2),
        ({"LOCAL_RANK": 4}, [], None),
        ({}, [], None),
    ],
)
def test_a_ranks_gpu_is_the_one_it_opened_or_else_that_of_its_local_rank(env, opened, gpu):
    # CPU 99 is on no socket, so the finding names whichever GPU is the rank's.
    server = with_ranks({"RANK": 0} | env, gpus=4, cpus="99", opens=[f"/dev/nvidia{number}" for number in opened])
    named = check(server).subjects("process-numa-mismatch")
    assert next((number for number, each in enumerate(server.gpus) if each.pci.bdf in named), None) == gpu


@pytest.mark.parametrize(
    ("env", "gpu"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, 1),
        ({"CUDA_VISIBLE_DEVICES": "2"}, 2),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "2"}, 1),
    ],
)
def test_on_amd_hips_list_counts_within_rocrs(env, gpu):
    server = Server()
    cards = [server.add_gpu(server.root_port(), vendor=0x1002, class_id=0x1200, driver="amdgpu") for _ in range(3)]
    server.add_process(4000, env={"RANK": 0, "LOCAL_RANK": 0} | env, maps=["/opt/librccl.so.1"], cpus="99")
    assert check(server).subjects("process-numa-mismatch") == {"pid:4000", cards[gpu].pci.bdf}


def test_a_uuid_names_no_gpu_that_the_driver_does_not_list():
    server = with_ranks({"RANK": 0, "CUDA_VISIBLE_DEVICES": "GPU-00000001"}, cpus="99")
    assert check(server).subjects("process-numa-mismatch") == {"pid:4000", server.gpus[1].pci.bdf}
    assert (
        check(with_files(server, {"/commands": None, "/proc/driver": None})).results["process-numa-mismatch"]
        == "skipped"
    )
