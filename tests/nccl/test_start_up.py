"""Where hostcheck predicts that NCCL will fail to start or fall back, the real NCCL does, and otherwise it does not."""

import pytest

from tests.builder import gpu_server
from tests.nccl.hosts import CONNECT_ONLY, alarms
from tests.nccl.observed import observe
from tests.nccl.servers import INFINIBAND, one_rail_moved, with_settings


@pytest.mark.parametrize(("cluster", "fails"), [("trixie", False), ("sid", True)], indirect=["cluster"])
def test_two_ranks_in_dockers_default_shm(cluster, fails):
    host, _ = cluster.add(gpu_server(2, **INFINIBAND))
    host.sh("mount -o remount,size=64m /dev/shm")
    assert ("nccl-shm-too-small" in alarms(host.hostcheck("nccl"))) == fails
    job = cluster.start(variables=CONNECT_ONLY)
    assert job.reaches("done") != fails, job.log()
    assert ("No space left" in job.log()) == fails


@pytest.mark.parametrize(("cluster", "interface"), [("trixie", "rail0"), ("sid", "lo")], indirect=["cluster"])
def test_the_address_of_rank_0_chooses_the_bootstrap_interface(cluster, interface):
    host, _ = cluster.add(with_settings(gpu_server(1), NCCL_COMM_ID="198.18.0.1:40000", NCCL_SOCKET_IFNAME="eno1"))
    report = host.hostcheck("nccl")
    job = cluster.start(variables=CONNECT_ONLY | {"NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP"})
    assert job.reaches("done") == ("nccl-socket-interface" not in alarms(report)), job.log()
    assert f"Using {interface}:" in job.log(0)
    assert next(step["reason"] for step in report["nccl"]["steps"] if step["name"] == "bootstrap").startswith(interface)


@pytest.mark.parametrize(("interfaces", "fails"), [("^lo", True), ("eno", False)])
def test_tcp_fails_on_an_address_that_every_host_has(stable_cluster, interfaces, fails):
    server = with_settings(gpu_server(1, **INFINIBAND), NCCL_IB_DISABLE=1, NCCL_SOCKET_IFNAME=interfaces)
    hosts = stable_cluster.add(server)
    for host in hosts:
        host.plug("shared0", "169.254.170.23/32")
    assert ("nccl-socket-interface" in alarms(hosts[0].hostcheck("nccl"))) == fails
    job = stable_cluster.start()
    assert job.reaches("joined"), job.log()
    assert job.reaches("done", seconds=5 if fails else 60) != fails, job.log()


def test_a_fallback_is_proven_although_the_peer_has_other_ports(stable_cluster):
    hosts = stable_cluster.add(gpu_server(1), has_verbs=False)
    hosts[1].sh("echo 10000 20000 >/proc/sys/net/ipv4/ip_local_port_range")
    job = stable_cluster.start("--count", "20", "--mib", "32")
    assert job.reaches("done"), job.log()
    assert [host.hostcheck("run")["jobs"][0]["transport"] for host in hosts] == ["socket", "socket"]


def test_the_host_and_the_log_both_show_a_lost_rail(cluster):
    host, job, real = observe(cluster, one_rail_moved(3))
    job.end()
    assert real.devices - real.ring_nics == {"mlx5_2"}
    assert "leave out mlx5_2" in alarms(host.hostcheck("run"))["gpu-nic-root-mismatch"]["summary"]
    summaries = [finding["summary"] for finding in cluster.hostcheck("nccl", "--log", *job.logs)["findings"]]
    assert any("no ring uses mlx5_2" in summary for summary in summaries)
