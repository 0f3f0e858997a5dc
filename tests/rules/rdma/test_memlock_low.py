from tests.checking import check, check_job_view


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
