import pytest

from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.report.json import report_fields
from tests.builder import Server, gpu_server
from tests.checking import check, check_job_view
from tests.job_hosts import (
    GB,
    NCCL,
    POD_UID,
    POOL,
    add_rank,
    carry,
    connect,
    hold_queue_pair,
    put_in_pod,
    retitle,
    without_bytes,
)
from tests.rules.servers import with_files, with_job, with_process

LIVE = "nccl-tcp-fallback-live"
SRUN = {"SLURM_JOB_ID": 7, "SLURM_NNODES": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}


def listed(server):
    return [(job["id"], job["pids"], job["transport"]) for job in report_fields(check(server).report)["jobs"]]


@pytest.mark.parametrize("opens", [[], ["/dev/nvidia0"]])
@pytest.mark.parametrize(
    "inherited",
    [SRUN, SRUN | {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2}, {"RANK": 0, "WORLD_SIZE": 64, "MASTER_ADDR": "a"}],
)
def test_torchrun_itself_is_no_rank(inherited, opens):
    server = add_rank(gpu_server(2), 4000, inherited, sent=900, maps=[NCCL, "/opt/libtorch_cuda.so"], opens=opens)
    assert not check(server).alarms  # it waits for the other hosts
    server.add_job(env={name: inherited[name] for name in inherited if "SLURM" in name}, parent=4000)
    assert [job[1:] for job in listed(server)] == [([5000, 5100], "rdma")]
    assert not check(server).alarms and not check_job_view(server, pid=4000).alarms


def test_a_rank_that_starts_the_others_is_one_of_them():
    server = add_rank(add_rank(gpu_server(2), 4000, SRUN), 4100, SRUN, parent=4000)
    assert listed(server) == [("slurm:7", [4000, 4100], "socket")]


def test_a_driver_beside_its_workers_is_no_rank():
    server = add_rank(add_rank(gpu_server(2), 4000, maps=[NCCL], sent=0), 4100)
    assert listed(server) == [("pid:4100", [4100], "socket")]


def test_a_process_with_no_gpu_is_no_rank():
    assert listed(add_rank(gpu_server(2), 4000, SRUN, opens=[])) == []


def test_a_retitled_rank_has_its_nearest_readable_ancestors_variables_and_no_others():
    server = with_process(gpu_server(2), 3000, env=SRUN | {"NCCL_IB_DISABLE": 1}, uid=1000)
    add_rank(with_process(server, 3500, parent=3000, uid=1000), 4000, parent=3500)
    result = check(retitle(server, 3500, 4000))
    assert result.subjects(LIVE) == {"slurm:7", "pid:4000"}
    assert "NCCL_IB_DISABLE" in result.finding(LIVE).fix
    assert "pfc-priority-mismatch" not in result.alarms


def test_another_users_variables_are_not_inherited():
    server = add_rank(with_process(gpu_server(2), 3000, env=SRUN, uid=0), 4000, parent=3000)
    assert listed(retitle(server, 4000)) == [("pid:4000", [4000], "socket")]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0", "slurm:4711"),
        ("/system.slice/slurmstepd.scope/s8FZ3K1MB7TC00/step_0/user/task_0/job_7", "slurm:s8FZ3K1MB7TC00"),
        ("/slurm_gpu-01/uid_1000/job_4711/step_batch", "slurm:4711"),
        (f"/kubepods/burstable/pod{POD_UID}/crio-4f", f"pod:{POD_UID}"),
        ("/user.slice/user-1000.slice/user@1000.service/slurm/job_4711", "pid:4000"),
    ],
)
def test_a_job_is_named_by_its_cgroup(path, name):
    server = with_files(add_rank(gpu_server(1), 4000), {"/proc/4000/cgroup": f"1:cpu:{path}\n0::/\n"})
    assert listed(server) == [(name, [4000], "socket")]


def test_a_pods_ranks_are_one_job_whatever_their_variables():
    server = add_rank(add_rank(gpu_server(2), 4000, {"MASTER_PORT": 1}), 4100, {"MASTER_PORT": 2})
    assert listed(put_in_pod(server, 4000, 4100)) == [("pod:ml/bert-0", [4000, 4100], "socket")]


def test_another_user_cannot_join_a_job_or_take_its_name():
    server = add_rank(add_rank(gpu_server(2), 3000, SRUN, sent=0, uid=2000), 4000, SRUN)
    server.files["/proc/4000/cgroup"] = "0::/slurm/job_7\n"
    assert listed(hold_queue_pair(server, 3000)) == [("pid:3000", [3000], "rdma"), ("slurm:7", [4000], "socket")]


def test_ray_under_a_step_on_each_node_spans_hosts_by_its_bytes():
    server = add_rank(gpu_server(2), 4000, SRUN | {"SLURM_STEP_NUM_NODES": 1})
    assert not check(server).alarms  # a download or an upload
    assert check(connect(server, 4000, received=60 * GB)).alarms == {LIVE}


def test_ranks_that_talk_only_to_each_other_are_on_one_host():
    server = add_rank(add_rank(gpu_server(2), 4000, sent=0), 4100, sent=0)
    connect(server, 4000, sent=60 * GB, here="198.18.0.10:45000", there="198.18.1.10", port=46000)
    connect(server, 4100, received=60 * GB, here="198.18.1.10:46000", there="198.18.0.10", port=45000)
    assert not check(server).alarms


def test_a_jobs_transport_and_bytes_are_exported():
    server = with_job(gpu_server(2), env={"SLURM_JOB_ID": 7})
    carry(server.nics[0], 8 * GB)
    carry(server.nics[1], 4 * GB)
    assert [
        line for line in prometheus.render(check(server).report).splitlines() if line.startswith("hostcheck_job")
    ] == [
        'hostcheck_job_transport{job_id="slurm:7",transport="rdma"} 1.0',
        'hostcheck_job_library_transport{job_id="slurm:7",library="nccl",transport="rdma"} 1.0',
        'hostcheck_job_tcp_bytes_total{job_id="slurm:7"} 80000.0',
        'hostcheck_job_rdma_bytes_total{job_id="slurm:7"} 8e+09',
    ]
    hold_queue_pair(add_rank(server, 4000, sent=0), 4000)
    assert "job_rdma_bytes" not in prometheus.render(check(server).report)


def with_ranks(*environments, gpus=2, opens=(), **process):
    """None of them holds a queue pair, and their bytes cannot be seen."""
    server = gpu_server(gpus)
    for number, env in enumerate(environments):
        add_rank(server, 4000 + number, env, opens=["/dev/nvidiactl", *opens], **process)
    return without_bytes(server)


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


@pytest.mark.parametrize("child", [{"maps": [NCCL, POOL], "opens": ["/dev/nvidia0"]}, {"uid": 1000}])
def test_a_ranks_children_are_no_ranks_but_their_queue_pairs_count(child):
    env = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 8}
    server = with_process(with_ranks(env, maps=[NCCL, POOL]), 4500, env=env, parent=4000, **child)
    assert check(server).subjects(LIVE) == {"pid:4000"}
    assert not check(hold_queue_pair(server, 4500)).alarms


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
    server.add_process(
        4000, env={"RANK": 0, "LOCAL_RANK": 0} | env, maps=["/opt/librccl.so.1"], opens=["/dev/kfd"], cpus="99"
    )
    assert check(server).subjects("process-numa-mismatch") == {"pid:4000", cards[gpu].pci.bdf}


def test_a_uuid_names_no_gpu_that_the_driver_does_not_list():
    server = with_ranks({"RANK": 0, "CUDA_VISIBLE_DEVICES": "GPU-00000001"}, cpus="99")
    assert check(server).subjects("process-numa-mismatch") == {"pid:4000", server.gpus[1].pci.bdf}
    assert (
        check(with_files(server, {"/commands": None, "/proc/driver": None})).results["process-numa-mismatch"]
        == "skipped"
    )


def test_ranks_that_one_task_spawned_are_not_all_taken_to_use_its_gpu():
    server = gpu_server(2)
    for pid, cpus in ((4000, "0-7"), (4100, "8-15")):
        add_rank(server, pid, SRUN, opens=["/dev/nvidia0", "/dev/nvidia1"], cpus=cpus)
    assert check(server).results["process-numa-mismatch"] == "skipped"


def test_no_variable_could_make_up_for_missing_device_nodes():
    server = retitle(add_rank(gpu_server(2), 4000, sent=900), 4000)
    assert not check_job_view(server, pid=4000).alarms
    assert check_job_view(with_files(server, {"/dev/infiniband": None}), pid=4000).alarms == {"nccl-tcp-fallback"}


def test_one_users_many_jobs_leave_out_only_that_users(monkeypatch):
    monkeypatch.setattr("hostcheck.rules.views.job.jobs._MAX_JOBS", 2)
    server = gpu_server(2)
    for number, uid in enumerate((1000, 1000, 1000, 1001)):
        add_rank(server, 4000 + number, {"MASTER_PORT": number}, uid=uid)
    assert [job[0] for job in listed(server)] == ["pid:4000", "pid:4001", "pid:4003"]
    assert "one user has more than 2 jobs" in check(server).why_unchecked(LIVE)
