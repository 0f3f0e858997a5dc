import pytest

from tests.checking import check


def test_a_job_without_queue_pairs_has_fallen_back(server):
    server.add_job(uses_rdma=False)
    assert check(server).subjects("nccl-tcp-fallback-live") == {f"pid:{5000 + 100 * rank}" for rank in range(4)}


@pytest.mark.parametrize(
    ("job", "result"),
    [({}, "pass"), ({"hosts": 1, "uses_rdma": False}, "not-applicable"), ({"age": 30, "uses_rdma": False}, "skipped")],
)
def test_jobs_that_raise_no_alarm(server, job, result):
    server.add_job(**job)
    assert check(server).results["nccl-tcp-fallback-live"] == result


def test_tasks_that_never_talk_to_another_host_have_not_fallen_back(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: "" for path in server.files if path.endswith("/net/tcp")}
    assert not check(server).alarms


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_NODES": 2},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_SIZE": 4},
    ],
)
def test_slurm_and_open_mpi_jobs_are_found(server, variables):
    server.add_process(4000, env=variables, maps=["/usr/lib/libnccl.so.2"])
    assert check(server).subjects("nccl-tcp-fallback-live") == {"pid:4000"}


def test_a_connection_to_a_web_service_is_none_between_ranks(server):
    server.add_job(uses_rdma=False)
    server.files |= {path: text.replace(":C351", ":01BB") for path, text in server.files.items() if "/net/tcp" in path}
    assert not check(server).alarms
