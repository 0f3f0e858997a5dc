"""On a Kubernetes node, each pod is judged by what it has, and the host's own files predict nothing."""

import json
import re

import pytest

from hostcheck.outputs.report.folding import fold_findings
from tests.builder import LIBRARIES, gpu_server
from tests.checking import check, check_job_view, later
from tests.golden import assert_golden
from tests.job_hosts import POD_UID, put_in_pod
from tests.pod_hosts import POD, add_pod, gpu_node

GID = "roce-gid-invalid"
BOTH = (0, 1)


@pytest.mark.parametrize(
    "line",
    ["NCCL_IB_DISABLE=1", "NCCL_SOCKET_IFNAME=nowhere", "NCCL_IB_GID_INDEX=9", "NCCL_IB_TC=32", "NCCL_IB_HCA=mlx5_9"],
)
def test_the_hosts_nccl_conf_counts_only_where_no_kubelet_runs(line):
    host, node = gpu_server(2), gpu_node()
    host.nccl_conf = node.nccl_conf = dict([line.split("=")])
    assert check(host).alarms and not check(node).alarms
    assert check(node).report.outcome.coverage == "full"


def test_a_rail_that_the_hosts_list_leaves_out_is_still_a_rail():
    node = gpu_node()
    node.nccl_conf, node.nics[1].state = {"NCCL_IB_HCA": "=mlx5_0"}, "DOWN"
    assert check(node).alarms == {"rdma-port-down"}


def test_a_node_needs_no_addresses_and_its_runtime_no_memlock():
    node = gpu_node(address=None)
    node.add_process(800, "containerd", memlock=8 << 20)
    assert not check(node).alarms and "rdma-memlock-low" in check(node).notes


@pytest.mark.parametrize(
    "network", [{"attached": BOTH}, {"moved": BOTH}, {"moved": BOTH, "is_exclusive": True}], ids=str
)
def test_a_pod_with_its_own_addresses_is_healthy(network):
    result = check(add_pod(gpu_node(address=None), devices=BOTH, **network))
    assert not result.alarms and result.report.outcome.coverage == "full"
    assert check_job_view(add_pod(gpu_node(), devices=BOTH, **network), pid=5000).results[GID] == "pass"


@pytest.mark.parametrize("shows_all_gids", [False, True])
def test_a_pod_with_roce_devices_and_no_gid_is_an_alarm(shows_all_gids):
    result = check(add_pod(gpu_node(), devices=BOTH, shows_all_gids=shows_all_gids))
    assert result.alarms == {GID} and {POD, "mlx5_0", "mlx5_1"} <= result.subjects(GID)
    assert (result.finding(GID).severity, result.finding(GID).scope) == ("critical", "job")


def test_infiniband_needs_no_address():
    assert not check(add_pod(gpu_node(link_layer="InfiniBand"), devices=BOTH)).alarms


def test_a_rail_without_a_gid_is_only_a_note_once_the_job_has_connected_over_others():
    assert not check(add_pod(gpu_node(), devices=BOTH, attached=[0])).alarms
    starting = add_pod(gpu_node(), devices=BOTH, attached=[0], uses_rdma=False)
    assert check(starting).finding(GID).severity == "warning"


def test_a_nic_that_the_pod_did_not_ask_for_is_left_out_and_needs_no_gid():
    result = check(add_pod(gpu_node(), devices=[0], attached=[0]))
    assert result.alarms == {"nccl-hca-selection"}
    assert "resources.limits" in result.finding("nccl-hca-selection").fix


def test_with_exclusive_namespaces_a_device_node_is_not_enough():
    result = check(add_pod(gpu_node(), devices=BOTH, is_exclusive=True, uses_rdma=False))
    assert result.alarms == {"nccl-tcp-fallback", "nccl-tcp-fallback-live"}
    assert "no RDMA device is in its network namespace" in result.finding("nccl-tcp-fallback").summary


@pytest.mark.parametrize("is_exclusive", [False, True])
@pytest.mark.parametrize(
    ("fault", "rule"), [({"state": "DOWN"}, "rdma-port-down"), ({"pfc": ()}, "pfc-disabled")], ids=str
)
def test_a_nic_is_followed_into_its_pod(is_exclusive, fault, rule):
    node = gpu_node()
    vars(node.nics[1]).update(fault)
    result = check(add_pod(node, devices=BOTH, moved=BOTH, is_exclusive=is_exclusive))
    assert rule in result.alarms and "mlx5_1" in result.subjects(rule) and "mlx5_0" not in result.subjects(rule)


def test_the_counters_of_a_moved_nic_go_on_from_the_hosts():
    before = gpu_node()
    after = later(before)
    after.nics[1].counters["link_downed"] = 5
    add_pod(after, devices=BOTH, moved=BOTH, is_exclusive=True)
    assert check(after, since=before).alarms == {"rdma-link-flapping"}


def test_an_interface_with_a_namesake_on_the_host_is_not_taken_for_it():
    node = gpu_node()
    node.nics[0].netdev, node.nics[0].pfc = "net1", ()
    result = check(add_pod(node, devices=[1], moved=[1], is_exclusive=True))
    assert "mlx5_1" not in result.subjects("pfc-disabled")


def test_a_pod_whose_sysfs_cannot_be_read_is_unchecked():
    node = add_pod(gpu_node(), devices=BOTH)
    node.files["/proc/5000/root/sys"] = None
    result = check_job_view(node, pid=5000)
    assert (result.alarms, result.results[GID]) == (set(), "skipped")


def test_a_snapshot_keeps_what_was_read_in_the_pod(hostcheck, tmp_path):
    node = gpu_node()
    node.nics[1].pfc = ()
    capture = add_pod(node, devices=BOTH, moved=BOTH, is_exclusive=True).write(tmp_path / "node")
    hostcheck("snapshot", "--from", capture, tmp_path / "node.tar")
    first, again = (hostcheck("run", "--from", each).out for each in (capture, tmp_path / "node.tar"))
    assert first == again and "nsenter --target 5000 --net mlnx_qos -i net1" in first


def test_a_masked_snapshot_hides_a_pods_addresses_and_gives_the_same_findings(hostcheck, tmp_path):
    node = add_pod(gpu_node(), devices=BOTH, moved=[1], is_exclusive=False, uses_rdma=False)
    hostcheck("snapshot", "--mask", "--from", node.write(tmp_path / "node"), masked := tmp_path / "node.tar")
    assert not re.search(rb"198\.19\.1\.7|c613:0107|bert", masked.read_bytes())
    findings = json.loads(hostcheck("run", "--from", masked, "--format", "json").out)["findings"]
    assert [each["subjects"][0] for each in findings if each["rule"] == GID] == ["mlx5_0"]


@pytest.mark.parametrize(("capabilities", "is_missed"), [("000001ffffffffff", True), ("00000000a82425fb", False)])
def test_a_privileged_agent_is_shown_every_gpu(capabilities, is_missed):
    node = gpu_node()
    query = gpu_server(1).tree().files["/commands/nvidia-smi_-q_-x"]
    node.files |= {
        "/commands/nvidia-smi_-q_-x": query,
        "/queries/vantage.json": '{"processes": true, "network": true}',
        "/proc/self/cgroup": "0::/kubepods/burstable/pod1",
        "/proc/self/status": f"Uid:\t0\nCapEff:\t{capabilities}\nCpus_allowed_list:\t0-15\n",
    }
    assert bool(check(node).report.host.nvidia.unstarted) == is_missed


def test_run_in_a_pod_does_not_take_its_image_for_the_host():
    pod = gpu_server(2)
    pod.files |= {f"{LIBRARIES}/libibverbs.so.1": None, "/etc/hosts": "# Kubernetes-managed hosts file.\n"}
    result = check(pod)
    assert (result.alarms, result.report.outcome.coverage) == (set(), "partial")
    assert result.results["rdma-memlock-low"] == "skipped"
    assert "in the job's image" in check_job_view(pod).finding("nccl-tcp-fallback").fix


def test_nccl_takes_a_pod_by_its_name(hostcheck, tmp_path):
    capture = add_pod(gpu_node(), uses_rdma=False).write(tmp_path)
    ran = hostcheck("nccl", "--from", capture, "--pod", "ml/bert-0")
    assert ran.status == 2 and "In pod ml/bert-0, NCCL will use TCP" in ran.out
    for name, said in (("bert-0", "takes NAMESPACE/NAME"), ("ml/bert-1", "no running container on this node")):
        ran = hostcheck("nccl", "--from", capture, "--pod", name)
        assert ran.status == 3 and said in ran.err


def test_the_messages():
    moved = gpu_node()
    moved.nics[1].pfc = ()
    cases = {
        "no GID": add_pod(gpu_node(), devices=BOTH),
        "one rail without a GID": add_pod(gpu_node(), devices=BOTH, attached=[0], uses_rdma=False),
        "a pinned GID": add_pod(gpu_node(), devices=BOTH, attached=BOTH, env={"NCCL_IB_GID_INDEX": 7}),
        "no devices": add_pod(gpu_node(), uses_rdma=False),
        "little locked memory": add_pod(gpu_node(), devices=BOTH, attached=BOTH, memlock=8 << 20),
        "a moved NIC without PFC": add_pod(moved, devices=BOTH, moved=BOTH, is_exclusive=True),
    }
    lines = []
    for name, node in cases.items():
        alarms = fold_findings(finding for finding in check(node).findings if finding.is_alarm)
        lines += [
            f"# {name}",
            *(f"{each.severity} {each.rule}: {each.summary}\n  Fix: {each.fix}" for each in alarms),
            "",
        ]
    assert_golden("pods.txt", "\n".join(lines))


@pytest.mark.parametrize("name", ["kubelet", "k3s", "k3s-agent", "k3s-server", "kubelite"])
def test_a_node_is_known_by_any_kubelet(name):
    node = gpu_server(2)
    node.add_process(700, name)
    node.nccl_conf = {"NCCL_IB_DISABLE": "1"}
    assert not check(node).alarms


@pytest.mark.parametrize(
    "line",
    [
        "11:memory:/kubepods/burstable/pod{uid}/4f\n0::/",
        "0::/kubepods/pod{uid}/crio-4f",
        "0::/kubepods.slice/kubepods-pod{unit}.slice/crio-4f.scope/container",
        "0::/../../kubepods-burstable-pod{unit}.slice/cri-containerd-4f.scope",
        "0::/../../pod{uid}/4f",
        "0::/../../../besteffort/pod{uid}/4f",
    ],
)
def test_a_pod_is_named_under_any_runtime_and_from_any_cgroup_namespace(line):
    node = add_pod(gpu_node(), uses_rdma=False)
    text = line.format(uid=POD_UID, unit=POD_UID.replace("-", "_"))
    node.files |= {f"/proc/{pid}/cgroup": f"{text}\n" for pid in (5000, 5100)}
    assert POD in check(node).subjects("nccl-tcp-fallback-live")


def test_a_pod_on_the_nodes_network_is_not_told_to_take_it():
    node = gpu_node(address=None)
    node.add_job(env={"NCCL_IB_TC": 106})
    assert "the node's rails need IP addresses" in check(put_in_pod(node, 5000, 5100)).finding(GID).fix


def test_a_pod_without_gids_speaks_of_itself():
    pod = gpu_server(2, address=None)
    pod.files["/etc/hosts"] = "# Kubernetes-managed hosts file.\n"
    assert check_job_view(pod).finding(GID).what.startswith("this environment has its RoCE device")


@pytest.mark.parametrize(
    ("job", "rule", "said"),
    [
        ({"cpus": "0-1"}, "process-numa-mismatch", "topologyManagerPolicy"),
        ({"env": {"NCCL_IB_TC": 32}}, "pfc-priority-mismatch", "in the pod's env"),
    ],
)
def test_an_alarm_about_a_pod_names_it(job, rule, said):
    findings = check(add_pod(gpu_node(), devices=BOTH, attached=BOTH, **job)).findings
    alarms = [each for each in findings if each.is_alarm and each.rule == rule]
    assert alarms and all("in pod ml/bert-0" in each.summary and said in each.fix for each in alarms)


def test_nccl_keeps_the_node_and_its_pods_apart(hostcheck, tmp_path):
    capture = add_pod(gpu_node(), devices=BOTH, attached=BOTH).write(tmp_path)
    assert "its pods may differ" in hostcheck("nccl", "--from", capture).out
    assert "its pods may differ" not in hostcheck("nccl", "--from", capture, "--pod", "ml/bert-0").out
    assert "/etc/nccl.conf in the pod" in hostcheck("nccl", "--from", capture, "--pod", "ml/bert-0", "--suggest").out


def test_the_report_counts_the_nics_that_an_idle_pod_may_hold(hostcheck, tmp_path):
    node = gpu_node()
    assert "not shown" not in hostcheck("run", "--from", node.write(tmp_path / "before")).out
    node.files |= dict.fromkeys(["/sys/class/infiniband/mlx5_1", f"{node.nics[1].pci.folder}/infiniband"])
    ran = hostcheck("run", "--from", node.write(tmp_path / "after"))
    assert ran.status == 0 and "1 RDMA card not visible" in " ".join(ran.out.split())
