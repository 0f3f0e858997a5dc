"""Settings, probes and logs that take a branch which the usual ones never do."""

import json
from ipaddress import ip_address

import pytest

from hostcheck.collectors.nic.rdma_records import Gid
from hostcheck.commands.probe_hosts import judge_probe
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.probed import NcclRun, RankEnd
from hostcheck.rules.views.nccl import bootstrap
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.setups import NcclSetups
from tests import dumps
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.fabrics import Fabric
from tests.gpu_texts import QUERY, query_xml
from tests.job_hosts import put_in_pod
from tests.nccl_logs import benchmark, crashed, text_of
from tests.rules.dump_results import judged
from tests.rules.gpu.verdicts import NVIDIA_GPU, NVSWITCH, on_bus, outcome
from tests.rules.results import check_log, severity
from tests.rules.servers import changed, switchless_server, with_files, with_job, with_nccl


def setup_of(server, **env):
    return check_job_view(server, env=env).report.views[NcclSetups].all[0]


@pytest.mark.parametrize(
    ("version", "prefix", "index"),
    [((2, 22, 3), "fec0:0:7::", 1), ((2, 22, 3), "fec0::", 0), ((2, 22, 2), "fec0:0:7::", 0)],
)
def test_infiniband_takes_a_routable_gid_from_nccl_2_22_3(version, prefix, index):
    table = {0: Gid(ip_address("fe80::1").packed), 1: Gid(ip_address(f"{prefix}1").packed)}
    assert choose_gid(table, "InfiniBand", setup_of(gpu_server(1)).settings, version) == index


def with_interfaces(**addresses):
    listed = [{"name": name, "addresses": [address], "running": True} for name, address in addresses.items()]
    return with_files(gpu_server(1), {"/queries/addresses.json": json.dumps(listed)})


@pytest.mark.parametrize(
    ("second", "root", "first", "data"),
    [
        ("eth1", "198.51.100.9:7", "eth1", ["eth1"]),
        ("ib0", "192.0.2.9:7", "eth0", ["ib0"]),
        ("eth1", "203.0.113.9:7", None, ["eth0", "eth1"]),
        ("eth1", ":7", None, ["eth0", "eth1"]),
    ],
)
def test_the_roots_address_chooses_the_interface(second, root, first, data):
    setup = setup_of(with_interfaces(eth0="192.0.2.10/24", **{second: "198.51.100.10/24"}), NCCL_COMM_ID=root)
    chosen = bootstrap.chosen_interface(setup)
    assert (chosen and chosen.name, [each.name for each in bootstrap.data_interfaces(setup)]) == (first, data)


@pytest.mark.parametrize(
    ("release", "root", "inverts"),
    [
        ("2.28.9", "192.0.2.9:7", False),
        ("2.29.0", "192.0.2.9:7", True),
        ("2.29.0", "[2001:db8::1]:7", False),
        ("2.30.0", "192.0.2.9:7", False),
    ],
)
def test_only_nccl_2_29_inverts_the_subnet_of_an_ipv4_root(release, root, inverts):
    assert bootstrap.inverts_subnet_test(setup_of(with_nccl(gpu_server(1), release), NCCL_COMM_ID=root)) == inverts


def test_every_host_has_the_address_of_lo():
    (interface,) = setup_of(with_interfaces(lo="127.0.0.1/8")).environment.interfaces.value
    assert bootstrap.shared_address(interface) == "127.0.0.1/8"


def test_a_setting_is_removed_only_from_the_files_that_have_it():
    server = gpu_server(1)
    server.files["/etc/nccl.conf"] = "NCCL_ALGO=Ring\nNCCL_ALGO=Tree\n"
    setup = setup_of(server, NCCL_PROTO="LL")
    assert [len(setup.set_steps(name)) for name in ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NET")] == [1, 0, 0]
    assert setup._replace(is_in_pod=True).set_steps("NCCL_ALGO") == []


@pytest.mark.parametrize("index", ["2", "9"])
def test_a_wrong_gid_on_a_host_with_no_fabric(index):
    result = check_job_view(gpu_server(1, gbps=25), env={"NCCL_IB_GID_INDEX": index})
    assert "NCCL_IB_GID_INDEX=3" in result.finding("roce-gid-invalid").fix


def test_a_slow_port_with_no_address_matters_only_on_ethernet():
    server = gpu_server(1, link_layer="InfiniBand", address=None)
    assert severity(check(server, config='[nics]\nother = ["mlx5_0"]'), "roce-gid-invalid") is None


def test_gpudirect_is_switched_back_on_without_asking_only_up_to_pxb():
    near, far = gpu_server(1), switchless_server()
    steps = [
        check(changed(each, nccl_conf={"NCCL_NET_GDR_LEVEL": "LOC"})).finding("gpudirect-unavailable").steps
        for each in (near, far)
    ]
    assert list(map(len, steps)) == [1, 0]


def test_sends_are_not_judged_where_nothing_has_gpudirect():
    env = {"NCCL_NET_GDR_READ": "0", "NCCL_NET_GDR_LEVEL": "LOC"}
    assert [each.kind for each in check(gpu_server(1), env=env).findings] == ["switched-off"]


@pytest.mark.parametrize(("is_node", "expected"), [(False, "warning"), (True, "info")])
def test_a_flat_guest_is_an_alarm_unless_its_pods_may_bring_a_topology_file(is_node, expected):
    server = changed(switchless_server(), is_guest=True)
    if is_node:
        server.add_process(700, "kubelet")
    assert severity(check(server), "topology-hidden") == expected


def test_a_pod_without_a_topology_file_on_a_flat_guest_is_an_alarm():
    server = put_in_pod(with_job(changed(switchless_server(), is_guest=True)), 5000, 5100)
    server.add_process(700, "kubelet")
    assert severity(check(server), "topology-hidden") == "warning"


@pytest.mark.parametrize(
    ("fabric", "status", "result"),
    [
        ({"state": "In Progress", "status": "Timeout"}, 0, "skipped"),
        ({"state": "Completed", "status": "Timeout"}, 2, "fail"),
        ({"state": "Completed", "status": "Success"}, 0, "pass"),
    ],
    ids=str,
)
def test_during_a_boot_only_a_finished_attempt_to_join_the_fabric_can_fail(fabric, status, result):
    files = on_bus(NVIDIA_GPU, [0]) | on_bus(NVSWITCH, [9]) | {QUERY: query_xml({"fabric": fabric})}
    found = outcome(files | {"/proc/1/comm": "systemd", "/proc/80/comm": "nv-fabricmanage", "/proc/uptime": "20 1"})
    (own,) = (each for each in found.checks if each.rule == "gpu-fabric-not-ready")
    assert (found.status, own.result) == (status, result)


def all_reduce(busbw, ranks=2, size=1 << 30, ceiling=400.0, network="IB/0/GDRDMA"):
    ends = tuple(RankEnd(f"gpu-{rank % 2}", rank, "ok", bytes=size, busbw=busbw) for rank in range(ranks))
    line = "{0}:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/{1}\n"
    logs = {host: line.format(host, network) for host in ("gpu-0", "gpu-1")}
    report = judge_probe(list(logs), None, NcclRun(ends, "libnccl.so.2", ceiling, True), logs, {}, Policy())
    return next(each.result for each in report.outcome.checks if each.rule == "nccl-bandwidth-low")


@pytest.mark.parametrize(
    ("run", "result"),
    [
        ({"busbw": 260}, "pass"),
        ({"busbw": 259}, "fail"),
        ({"busbw": 9, "ceiling": None}, "not-applicable"),
        ({"busbw": 9, "network": "Socket/0"}, "not-applicable"),
        ({"busbw": 9, "ranks": 128}, "fail"),
        ({"busbw": 9, "ranks": 129}, "skipped"),
        ({"busbw": 9, "ranks": 129, "size": 10**9}, "skipped"),
        ({"busbw": 9, "ranks": 129, "size": 10**9 - 1}, "fail"),
    ],
    ids=str,
)
def test_a_probes_all_reduce_must_reach_65_percent_of_the_rails(run, result):
    assert all_reduce(**run) == result


def test_a_nic_whose_every_partner_is_dead_is_not_measured():
    fabric = Fabric(2, 1).stage("gpu-02", "mlx5_0", ["to"], drops=10**3)
    (own,) = (each for each in fabric.outcome().checks if each.rule == "rdma-bandwidth-low")
    assert own.result == "skipped"


def test_a_nic_that_carries_nothing_is_slow():
    assert Fabric().stage("gpu-02", "mlx5_0", ["from"], gbps=0).alarms() == [("rdma-bandwidth-low", "gpu-02", "mlx5_0")]


@pytest.mark.parametrize(("hosts", "count"), [(2, 4), (2, 5), (3, 1)])
def test_slow_sets_of_hosts_are_all_named(hosts, count):
    runs = [
        benchmark([f"{name}{number}" for name in "abc"[:hosts]], 90 if number else 370, gpus=1)
        for number in range(count + 1)
    ]
    (finding,) = check_log(*runs).findings
    assert (len(finding.subjects), len(finding.evidence)) == (count, count)


def test_ranks_that_wait_for_one_that_has_failed_are_only_a_note():
    *others, failed = dumps.recorders()
    found = judged([*(each.waits() for each in others), failed], **{"job.log": text_of(crashed(3))})
    assert [each.severity for each in found.findings] == ["info"]
