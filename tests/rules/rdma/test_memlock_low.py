import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import with_job, with_process

RULE = "rdma-memlock-low"


def test_memlock_counts_for_launchers_and_jobs_but_not_for_the_timer(server):
    server.add_process("self", "hostcheck", memlock=8 << 20)
    server.add_process(1, "systemd", memlock=8 << 20)
    assert not check(server).findings
    assert check_job_view(server).alarms == {"rdma-memlock-low"}
    server.add_process(900, "slurmd", memlock=65536)
    server.add_job(memlock=65536)
    assert check(server).subjects("rdma-memlock-low") >= {"pid:900", "pid:5000"}


def test_a_capability_lifts_the_limit_for_a_job_but_not_for_a_launchers_jobs(server):
    server.add_process("self", "hostcheck", memlock=65536)
    server.add_process(900, "containerd", memlock=65536)
    server.files |= {f"/proc/{pid}/status": "Uid: 0\nCapEff: 4000\nCpus_allowed_list: 0\n" for pid in ("self", 900)}
    assert not check_job_view(server).alarms
    assert check(server).subjects("rdma-memlock-low") == {"pid:900"}


@pytest.mark.parametrize(("limit", "result"), [(1 << 30, "pass"), ((1 << 30) - 1, "fail")])
def test_one_gib_is_enough(limit, result):
    assert check(with_job(gpu_server(1), memlock=limit)).results[RULE] == result
    assert check(with_process(gpu_server(1), 900, "slurmd", memlock=limit)).results[RULE] == result


def test_the_limit_does_not_matter_without_a_fabric():
    server = with_process(with_job(gpu_server(1, gbps=25), memlock=65536), 900, "slurmd", memlock=65536)
    assert check(server).results[RULE] == "not-applicable"


def test_the_messages():
    def docker():
        return with_process(gpu_server(1), 900, "dockerd", memlock=1 << 20)

    assert_messages(
        RULE,
        a_job=check(with_job(gpu_server(1), memlock=65536)),
        slurm=check(with_process(gpu_server(1), 901, "slurmd", memlock=8 << 20)),
        docker=check(docker()),
        docker_beside_slurm=check(with_process(docker(), 901, "slurmd")),
    )
