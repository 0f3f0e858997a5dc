"""The reporter, against a stand-in for the API server and by a clock of the test's. tests/cluster has a real one."""

import copy
import random
import threading

import pytest

from hostcheck.checking import recorded
from hostcheck.collectors.errors import InputError
from hostcheck.kubernetes import pacing
from hostcheck.kubernetes.api import ApiError, api_of_own_pod
from hostcheck.kubernetes.cleaning import remove_conditions
from hostcheck.kubernetes.reporter import MAX_WAITING_EVENTS, Reporter
from hostcheck.state.memory import SERVE, State
from tests.builder import gpu_server
from tests.checking import acknowledged, check
from tests.job_hosts import POD_UID
from tests.pod_hosts import add_pod, gpu_node
from tests.program.daemon.agents import Watched

DAY = 86400


class Cluster:
    def __init__(self):
        self.now, self.lapse, self.failure = 0.0, None, None
        self.condition, self.events, self.write_times = None, [], []

    def request(self, method, path, body=None):
        if method != "GET":
            self.write_times.append(self.now)
        if self.failure and (self.failure.status != 404 or method == "POST"):
            raise self.failure
        if method == "POST":
            assert path == f"/api/v1/namespaces/{body['metadata']['namespace']}/events"
            self.events.append(body)
            return body
        assert path == "/api/v1/nodes/gpu-01/status"
        if method == "PATCH":
            (self.condition,) = body["status"]["conditions"]
        conditions = [{"type": "Ready", "status": "True"}, *filter(None, [self.condition])]
        return {"metadata": {"uid": "node-uid"}, "status": {"conditions": copy.deepcopy(conditions)}}

    def start_agent(self, seed=1):
        self.reporter = Reporter(self, "gpu-01", lambda: self.lapse, lambda: self.now, random.Random(seed))
        self.state = State()
        return self

    def wait(self, seconds, step=1):
        for _ in range(seconds // step):
            self.now += step
            self.reporter.step()

    def take(self, report):
        report, self.state = recorded(report, self.state, SERVE)
        self.reporter.take(report)

    def see(self, report):
        self.take(report)
        self.wait(2)
        return self.condition and (self.condition["status"], self.condition["reason"])

    @property
    def reasons(self):
        return [event["reason"] for event in self.events]


@pytest.fixture
def cluster():
    return Cluster().start_agent()


def report_of(server, **options):
    return check(server, track=SERVE, **options).report


@pytest.fixture(scope="module")
def good():
    return report_of(gpu_server(2))


@pytest.fixture(scope="module")
def down():
    server = gpu_server(2)
    server.nics[0].state = server.nics[1].state = "DOWN"
    return report_of(server)


@pytest.fixture(scope="module")
def unseen_server():
    server = gpu_server(2)
    for nic in server.nics:
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/ports/1/state"] = "?"
    return server


@pytest.fixture(scope="module")
def unseen(unseen_server):
    return report_of(unseen_server)


def test_a_fault_and_its_repair_each_set_the_condition_and_post_one_event(cluster, good, down):
    cluster.wait(5)
    assert cluster.condition is None  # before the first check
    assert cluster.see(good) == ("False", "NoFault")
    assert cluster.see(down) == cluster.see(down) == ("True", "RdmaPortDown")
    assert cluster.condition["message"].startswith("rdma-port-down: mlx5_[0-1]")
    assert cluster.see(good) == ("False", "NoFault")
    assert cluster.reasons == ["RdmaPortDown", "RdmaPortDownCleared"] and len(cluster.write_times) == 5
    assert cluster.events[0]["involvedObject"]["uid"] == "node-uid"


def test_only_what_would_drain_a_slurm_node_is_a_fault(cluster):
    server = gpu_server(2)
    server.nics[1].pfc = ()
    assert cluster.see(report_of(server)) == ("False", "NoFault") and cluster.reasons == ["PfcDisabled"]
    assert cluster.see(report_of(server, config='drain.rules = ["pfc-*"]')) == ("True", "PfcDisabled")


@pytest.mark.parametrize("restarts", [0, 1, 2])
def test_a_fault_that_can_no_longer_be_checked_is_not_mended(cluster, good, down, unseen, restarts):
    cluster.see(down)
    for _ in range(restarts):
        cluster.start_agent().see(unseen)
    assert cluster.see(unseen) == ("Unknown", "NotChecked") and "rdma-port-down" in cluster.condition["message"]
    assert "RdmaPortDownCleared" not in cluster.reasons
    assert cluster.see(good) == ("False", "NoFault")


def test_a_second_fault_is_remembered_by_the_node_when_the_state_is_lost(cluster, good):
    server = gpu_server(2)
    cluster.see(good)
    server.kernel_log.append(f"[86000.0] NVRM: Xid (PCI:{server.gpus[0].pci.bdf[:-2]}): 48, an error")
    server.remove(server.nics[1])
    server.nics[0].state = "DOWN"
    assert cluster.see(report_of(server, state=cluster.state))[0] == "True"
    server.kernel_log, server.nics[0].state = [], "ACTIVE"
    assert cluster.start_agent().see(report_of(server)) == ("Unknown", "NotChecked")
    assert cluster.start_agent().see(good) == ("False", "NoFault")


def test_ack_drops_a_fault_that_cannot_be_checked(cluster, down, unseen_server):
    cluster.see(down)
    before = check(unseen_server, track=SERVE)
    assert cluster.see(before.report)[0] == "Unknown"
    cluster.state = acknowledged(cluster.state, before.report)
    assert cluster.see(report_of(unseen_server, state=cluster.state)) == ("False", "NoFault")


def test_a_stale_or_stopped_agent_does_not_call_the_node_good(cluster, good, down):
    cluster.see(good)
    cluster.lapse = ("Stale", "a check is overdue")
    cluster.wait(1)
    assert (cluster.condition["status"], cluster.condition["reason"]) == ("Unknown", "Stale")
    cluster.lapse = None
    for report, status in ((good, "Unknown"), (down, "True")):
        cluster.see(report)
        cluster.reporter.withdraw()
        assert cluster.condition["status"] == status


def test_a_report_lapses_when_the_next_check_is_overdue_or_fails(monkeypatch):
    watched = Watched(gpu_server(1))
    assert watched.latest.lapse() is None
    watched.server.uptime += 600
    assert watched.latest.lapse()[0] == "Stale"
    monkeypatch.setattr(watched.source, "listing", None)
    watched.cycle()
    assert watched.latest.lapse()[0] == "CheckFailed"


def test_a_heartbeat_keeps_the_time_of_the_last_change(cluster, good):
    cluster.condition = {"type": "HostcheckNodeFault", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    cluster.see(good)
    cluster.wait(DAY, step=10)
    gaps = [later - earlier for earlier, later in zip(cluster.write_times, cluster.write_times[1:], strict=False)]
    assert 360 <= min(gaps) < 400 < 500 < max(gaps) <= 550
    assert cluster.condition["lastTransitionTime"] == "2020-01-01T00:00:00Z" != cluster.condition["lastHeartbeatTime"]


@pytest.mark.parametrize("failure", [None, ApiError("status 503", 503), ApiError("status 403", 403)])
def test_5000_nodes_that_flap_stay_under_20_writes_a_second(cluster, good, down, failure):
    cluster.see(good)
    cluster.failure = failure
    for turn in range(DAY // 60):
        cluster.take(down if turn % 2 else good)
        cluster.wait(60, step=15)
    after_the_burst = [time for time in cluster.write_times if time > 3600]
    assert 0 < 5000 * len(after_the_burst) / (DAY - 3600) < 20


def test_what_happened_during_an_outage_is_told_after_it(cluster, good, down, capsys):
    cluster.see(good)
    cluster.failure = ApiError("Connection refused")
    assert cluster.see(down) == ("False", "NoFault")
    cluster.wait(3000, step=10)
    cluster.failure = None
    cluster.wait(600, step=10)
    assert cluster.condition["status"] == "True" and cluster.reasons == ["RdmaPortDown"]
    assert capsys.readouterr().err.count("cannot send the condition") == 1


def test_an_event_that_is_refused_is_named_and_holds_up_no_other(cluster, good, down, capsys):
    cluster.failure = ApiError("status 404: no such namespace", 404)
    assert cluster.see(down) == ("True", "RdmaPortDown")
    cluster.failure = None
    cluster.see(good)
    assert cluster.reasons == ["RdmaPortDownCleared"]
    assert "refused the event RdmaPortDown: status 404" in capsys.readouterr().err


def test_events_do_not_pile_up_without_end(cluster, good, down, capsys):
    for report in [down, good] * MAX_WAITING_EVENTS:
        cluster.take(report)
    assert capsys.readouterr().err.count("the oldest are dropped") == 1
    cluster.wait(2 * DAY, step=60)
    assert pacing.BURST < len(cluster.events) <= MAX_WAITING_EVENTS


def test_a_pod_on_tcp_gets_the_event_once_and_the_node_stays_good(cluster):
    node = add_pod(gpu_node(), uses_rdma=False)
    assert cluster.see(report_of(node)) == ("False", "NoFault")
    node.files["/proc/5100"] = None
    cluster.see(report_of(node))
    on_pod = [event for event in cluster.events if event["involvedObject"]["kind"] == "Pod"]
    assert sorted(event["reason"] for event in on_pod) == ["NcclTcpFallback", "NcclTcpFallbackLive"]
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": "ml", "name": "bert-0", "uid": POD_UID}
    assert all(event["involvedObject"] == about and "resources.limits" in event["message"] for event in on_pod)


def test_a_pods_alarm_clears_when_the_pod_ends(cluster):
    config = 'drain.rules = ["roce-gid-invalid"]'
    assert cluster.see(report_of(add_pod(gpu_node(), devices=[0, 1]), config=config)) == ("True", "RoceGidInvalid")
    assert cluster.see(report_of(gpu_node(), config=config)) == ("False", "NoFault")
    assert cluster.reasons[-1] == "RoceGidInvalidCleared"


def test_a_server_that_hangs_holds_up_neither_a_check_nor_the_end(cluster, good, down, monkeypatch):
    is_asked, may_answer = threading.Event(), threading.Event()
    monkeypatch.setattr("hostcheck.kubernetes.reporter._STEP_SECONDS", 0.001)
    monkeypatch.setattr("hostcheck.kubernetes.reporter._FAREWELL_SECONDS", 0.01)
    answer = cluster.request
    cluster.request = lambda *request: (is_asked.set(), may_answer.wait(), answer(*request))[-1]
    with cluster.reporter.running():
        assert is_asked.wait(30)
        cluster.take(good)
        cluster.take(down)
    assert not cluster.write_times
    may_answer.set()


def test_outside_a_pod_the_error_says_so():
    with pytest.raises(InputError, match="only in a pod"):
        api_of_own_pod({})


def test_cleaning_goes_through_every_page_and_touches_only_nodes_with_the_condition():
    def node(name, kind="HostcheckNodeFault"):
        return {"metadata": {"name": name}, "status": {"conditions": [{"type": kind}]}}

    class Pages:
        patched = ()

        def request(self, method, path, body=None):
            if method == "PATCH":
                self.patched += (path.split("/")[4],)
                if "gone" in path:
                    raise ApiError("status 404", 404)
            elif "continue=a%2B" in path:
                return {"items": [node("last")], "metadata": {}}
            return {"items": [node("gone"), node("cpu", "Ready")], "metadata": {"continue": "a+"}}

    pages = Pages()
    assert (remove_conditions(pages), pages.patched) == (2, ("gone", "last"))
