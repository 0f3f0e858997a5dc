"""The real NCCL works over the stand-ins, so that the other tests here can trust what it does."""

import subprocess

from tests.builder import gpu_server
from tests.nccl.hosts import CONNECT_ONLY, alarms


def test_ranks_on_three_hosts_get_the_right_sum_over_tcp(cluster):
    cluster.add(gpu_server(1), count=3, has_verbs=False)
    job = cluster.start()
    assert job.reaches("done"), job.log()
    assert job.log().count('"right": true') == 3
    assert all("via NET/Socket" in job.log(rank) for rank in range(3))


def test_a_healthy_server_connects_with_gpudirect_and_has_no_alarm(cluster):
    host, _ = cluster.add(gpu_server(2, link_layer="InfiniBand", address=None))
    assert not alarms(host.hostcheck("nccl"))
    job = cluster.start(variables=CONNECT_ONLY)
    assert job.reaches("done"), job.log()
    assert "via NET/IB/0/GDRDMA" in job.log() and "via NET/IB/1/GDRDMA" in job.log()


def test_ssh_reaches_a_host_by_name(stable_cluster):
    stable_cluster.add(gpu_server(1))
    command = [stable_cluster.folder / "bin/ssh", "-o", "BatchMode=yes", "root@gpu-02", "--", "hostname"]
    assert subprocess.check_output(command, text=True) == "gpu-02\n"
