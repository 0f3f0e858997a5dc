"""The real chart and image, on a real cluster. The tests share one install, which the last one removes."""

import json

import pytest

from hostcheck import __version__
from tests.cluster.node import ADDRESS, CONDITION, NAME, eventually
from tests.places import CHECKOUT

IMAGE = f"localhost/hostcheck:{__version__}"
PYTHON = "/opt/hostcheck/python/bin/python3"
STATE = "/var/lib/hostcheck-kubernetes"
# Makes each request with the agent's own token, and prints how the test cluster answered.
AS_THE_AGENT = """
import json, sys
from hostcheck.kubernetes.api import ApiError, api_of_own_pod
for request in json.load(sys.stdin):
    try:
        api_of_own_pod().request(*request)
        print("done")
    except ApiError as error:
        print(error)
"""


def alarms(report):
    return {finding["rule"] for finding in report["findings"] if finding["severity"] != "info"}


def pod(name, command, spec=None, **container):
    container |= {"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "command": command}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0, **(spec or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "ml"}, "spec": spec}


@pytest.fixture(scope="module")
def team(installed):
    installed.run("kubectl create namespace ml")
    eventually(lambda: installed.attempt("kubectl --namespace ml get serviceaccount default").returncode == 0)


def test_a_healthy_node_is_good_whatever_its_own_nccl_conf_says(installed):
    installed.await_condition("False", "NoFault")
    report = json.loads(installed.fetch("/report"))
    results = {check["rule"]: check["result"] for check in report["checks"]}
    assert (report["host"], alarms(report), report["coverage"]) == (NAME, set(), "full")
    assert results["gpu-errors"] == results["gpu-driver-unresponsive"] == "pass"  # by the driver root's nvidia-smi
    assert installed.in_agent("hostcheck", "run").stdout.startswith(f"{NAME}: OK")


def test_the_nodes_other_tools_run_with_the_nodes_libraries(installed):
    program = "from hostcheck.live_host import open_live; print(open_live('/host').output('jq', '-n', '6 * 7').value)"
    assert installed.in_agent(PYTHON, "-c", program).stdout.strip() == "42"  # the image has no jq


def test_a_fault_sets_the_condition_and_its_repair_clears_it(installed):
    installed.set_port("mlx5_1", is_up=False)
    fault = installed.await_condition("True", "RdmaPortDown")
    assert fault["message"].startswith("rdma-port-down: mlx5_1")
    installed.set_port("mlx5_1", is_up=True)
    assert installed.await_condition("False", "NoFault")["lastTransitionTime"] >= fault["lastTransitionTime"]
    eventually(lambda: "RdmaPortDownCleared" in installed.run(f"kubectl describe node {NAME}"))
    assert "critical rdma-port-down: mlx5_1" in installed.run(f"kubectl describe node {NAME}")
    assert installed.conditions()["Ready"]["status"] == "True"
    assert not installed.get(f"node {NAME}")["spec"].get("unschedulable")


def test_the_nodes_own_pause_file_makes_it_unknown(installed):
    installed.run("mkdir /etc/hostcheck; touch /etc/hostcheck/pause")
    installed.await_condition("Unknown", "Paused")
    installed.run("rm -r /etc/hostcheck")
    installed.await_condition("False", "NoFault")


def test_a_pod_on_tcp_is_named_and_gets_its_event(installed, team):
    sink, rank = ((CHECKOUT / f"tests/lab/inside/{name}.py").read_text() for name in ("sink", "rank"))
    installed.create(pod("sink", [PYTHON, "-c", sink, ADDRESS, "0"], {"hostNetwork": True}))
    port = eventually(lambda: installed.attempt("kubectl --namespace ml logs sink").stdout.strip())
    variables = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    command = ["sh", "-c", 'touch /dev/nvidia0; exec "$@"', "sh", PYTHON, "-c", rank, f"send={ADDRESS}:{port}"]
    installed.create(pod("bert-0", command, env=[{"name": name, "value": text} for name, text in variables.items()]))
    eventually(lambda: installed.attempt("kubectl --namespace ml logs bert-0").stdout == "ready\n")
    installed.refresh_agent()

    eventually(lambda: "NcclTcpFallbackLive" in installed.run("kubectl --namespace ml describe pod bert-0"))
    events = installed.get("--namespace ml events --field-selector reason=NcclTcpFallbackLive")["items"]
    assert [event["involvedObject"]["name"] for event in events] == ["bert-0"]
    assert "over TCP on eth0" in events[0]["message"] and "in the job's image" in events[0]["message"]
    (job,) = json.loads(installed.fetch("/report"))["jobs"]
    assert (job["id"], job["transport"]) == ("pod:ml/bert-0", "socket")
    assert installed.conditions()[CONDITION]["status"] == "False"  # a job's fault is not the node's

    assert "In pod ml/bert-0, NCCL will use TCP" in installed.in_agent("hostcheck", "nccl", "--pod", "ml/bert-0").stdout
    idle = installed.in_agent("hostcheck", "nccl", "--pod", "ml/sink", "--format", "json")
    assert "pod:ml/sink" in json.loads(idle.stdout)["findings"][0]["subjects"]
    assert "no running container on this node" in installed.in_agent("hostcheck", "nccl", "--pod", "ml/other").stderr
    installed.run("kubectl --namespace ml delete pods --all")
    installed.refresh_agent()


def test_without_the_hosts_namespaces_it_says_so_and_raises_no_alarm(installed, team):
    volumes = {"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}
    mounts = [{"name": "host", "mountPath": "/host", "readOnly": True}]
    installed.create(pod("confined", ["hostcheck", "run"], volumes, volumeMounts=mounts))
    eventually(lambda: installed.get("--namespace ml pod confined")["status"]["phase"] in ("Succeeded", "Failed"))
    said = " ".join(installed.run("kubectl --namespace ml logs confined").split())
    assert said.startswith(f"{NAME}: ") and ": OK" not in said
    assert "without the host's processes (hostPID) and network (hostNetwork)" in said
    assert "CRITICAL" not in said and "WARNING" not in said


def test_an_agent_may_change_only_its_own_condition_on_its_own_node(installed):
    installed.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node2"}})
    own, ours = f"/api/v1/nodes/{NAME}/status", {"type": CONDITION, "status": "False", "message": "by a test"}

    def event(about, host):
        fields = {"involvedObject": {"kind": "Node", "name": about}, "source": {"component": "hostcheck", "host": host}}
        return "POST", "/api/v1/namespaces/default/events", {"metadata": {"generateName": "test."}, **fields}

    requests = [
        ("done", ("PATCH", own, {"status": {"conditions": [ours]}})),
        ("only its own Node", ("PATCH", "/api/v1/nodes/node2/status", {"status": {"conditions": [ours]}})),
        ("only its own condition", ("PATCH", own, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
        ("only its own condition", ("PATCH", own, {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}})),
        ("in a Node's status", ("PATCH", own, {"status": {"capacity": {"nvidia.com/gpu": "8"}}})),
        ("in a Node's metadata", ("PATCH", own, {"metadata": {"labels": {"new": "label"}}})),
        ("in a Node's metadata", ("PATCH", own, {"metadata": {"annotations": None}})),
        ("status 403", ("PATCH", f"/api/v1/nodes/{NAME}", {"spec": {"unschedulable": True}})),
        ("done", event(NAME, NAME)),
        ("about its own Node or a pod", event("node2", NAME)),
        ("as their source", event(NAME, "node2")),
    ]
    ran = installed.in_agent(PYTHON, "-c", AS_THE_AGENT, text=json.dumps([request for _, request in requests]))
    for (expected, request), answer in zip(requests, ran.stdout.splitlines(), strict=True):
        assert expected in answer, request
    assert CONDITION not in installed.conditions("node2")


def test_the_agent_rides_out_an_api_server_that_is_away(installed):
    before = installed.agent()
    installed.script("api", "stop")
    try:
        installed.set_port("mlx5_0", is_up=False)
        eventually(lambda: 'hostcheck_rule_failed{rule="rdma-port-down"} 1' in installed.fetch("/metrics"))
        eventually(lambda: "cannot send the condition" in installed.run("cat /var/log/pods/hostcheck_*/hostcheck/*"))
        assert installed.fetch("/healthz") == "ok\n"
    finally:
        installed.script("api", "start")
    assert "mlx5_0" in installed.await_condition("True", "RdmaPortDown")["message"]
    eventually(lambda: "critical rdma-port-down: mlx5_0" in installed.run(f"kubectl describe node {NAME}"))
    after = installed.agent()
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_manuals_controller_cordons_a_node_at_fault_and_gives_it_back(installed):
    script = (
        (CHECKOUT / "docs/kubernetes.md").read_text().partition("### Cordoning")[2].split("```")[1].removeprefix("sh")
    )
    for is_up, status, reason in ((False, "True", "RdmaPortDown"), (True, "False", "NoFault")):
        installed.set_port("mlx5_0", is_up)
        installed.await_condition(status, reason)
        installed.run(script)
        assert installed.get(f"node {NAME}")["spec"].get("unschedulable", False) != is_up


def test_uninstalling_leaves_nothing_behind(installed):
    condition = json.dumps({"status": {"conditions": [{"type": CONDITION, "status": "True"}]}})
    installed.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "was-a-gpu-node"}})
    installed.run(f"kubectl patch node was-a-gpu-node --subresource status --patch '{condition}'")
    installed.run(f"test -s {STATE}/state.json")
    installed.helm("upgrade", state={"keep": False})
    installed.run("helm uninstall hostcheck --namespace hostcheck --wait --timeout 180s")
    assert CONDITION not in {**installed.conditions(), **installed.conditions("was-a-gpu-node")}
    assert "Ready" in installed.conditions()
    kinds = "all,configmaps,serviceaccounts,clusterroles,clusterrolebindings,validatingadmissionpolicies"
    listing = f"kubectl get {kinds},validatingadmissionpolicybindings --all-namespaces --output name"
    eventually(lambda: "hostcheck" not in installed.run(listing))
    installed.run(f"test ! -e {STATE}; test ! -e /dev/termination-log")
