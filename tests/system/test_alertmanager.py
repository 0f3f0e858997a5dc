"""One page for each cause. Needs Debian's prometheus and prometheus-alertmanager."""

import json
import string
import time
import urllib.parse

import pytest

from hostcheck.outputs.metrics.prometheus import render
from tests.incidents import checked, damages, flaps, paused, pausing, times_out
from tests.places import CHECKOUT
from tests.serving import wait_for
from tests.system.paging import STEP, played


def metrics(name, *counters, is_over=False, **settings):
    report = checked(*counters, **settings).report
    findings = tuple(finding._replace(last_seen=1 if is_over else None) for finding in report.outcome.findings)
    report = report._replace(hostname=name, outcome=report.outcome._replace(findings=findings))
    return f"{render(report)}hostcheck_stale 0\n"


def shown_by(prometheus):
    """By the title of a panel, the labels of the series that each of its queries gave in the last two minutes."""

    def ask(target):
        query = string.Template(target["expr"]).substitute(instance="", nic="", window="20s", __range="1h")
        arguments = urllib.parse.urlencode({"query": query, "start": time.time() - 120, "end": time.time(), "step": 2})
        answer = json.loads(prometheus.get(f"/api/v1/query_range?{arguments}")[1])
        return [series["metric"] for series in answer["data"]["result"]]

    panels = json.loads((CHECKOUT / "deploy/grafana/hostcheck.json").read_text())["panels"]
    return {panel["title"]: list(map(ask, panel["targets"])) for panel in panels if "targets" in panel}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """The pages that were sent, the alerts that stand at the end, and what the dashboard showed."""
    far = {"job": 4713, "leaf": "far"}
    faulty = {
        "flaps": metrics("flaps", flaps(2), damages(2)),
        "times-out": metrics("times-out", times_out(2)),
        "pauses": metrics("pauses", pausing(1, 0.3)),
        "paused": metrics("paused", paused(1), paused(0, 0.09)),
        "dies": metrics("dies", paused(1), xid=48),
        "on-tcp": metrics("on-tcp", on_tcp=True, job=4712),
        "no-rdma": metrics("no-rdma", on_tcp=True, job=4712, conf={"NCCL_IB_DISABLE": 1}),
        "far-1": metrics("far-1", paused(1), **far),
        "far-2": metrics("far-2", paused(2, 0.2), **far),
    }
    healthy = dict.fromkeys(faulty, metrics("healthy"))
    # The victims of the storm report a minute before its source does.
    first = healthy | {"paused": faulty["paused"]}
    later = faulty | {"dies": None, "far-2": metrics("far-2", paused(2, 0.3), paused(0), **far)}
    acknowledged = later | {"pauses": healthy["pauses"], "paused": metrics("paused", paused(1), is_over=True)}
    minutes = [healthy, first, *[faulty] * 4, *[later] * 5, *[acknowledged] * 6]
    timeline = [entry for entry in minutes for _ in range(60 // STEP)]
    with played(timeline, tmp_path_factory.mktemp("paging"), speed=30) as (pages, prometheus, alertmanager):
        wait_for(lambda: any(page["groupLabels"]["alertname"] == "HostcheckSilent" for page in pages))
        assert "Evaluating rule failed" not in prometheus.log and "template" not in prometheus.log
        return list(pages), json.loads(alertmanager.get("/api/v2/alerts")[1]), shown_by(prometheus)


def firing(pages):
    return [(page["groupLabels"], *page["alerts"]) for page in pages if page["status"] == "firing"]


def test_each_cause_gives_one_page_with_one_alert(night):
    assert sorted((group["alertname"], group.get("cause"), len(alerts)) for group, *alerts in firing(night[0])) == [
        ("HostcheckCritical", "dies gpu-errors", 1),
        ("HostcheckCritical", "network pfc-storm", 1),
        ("HostcheckCritical", "no-rdma nccl-tcp-fallback", 1),
        ("HostcheckCritical", "pauses pfc-storm", 1),  # It is only a warning on its host, but a victim is critical.
        ("HostcheckSilent", None, 1),
        ("HostcheckWarning", "flaps rdma-link-flapping", 1),
    ]


def test_a_page_has_the_summary_the_job_and_the_number_of_victims(night):
    notes = {group.get("cause"): alert["annotations"] for group, alert, *_ in firing(night[0])}
    storm, network = notes["pauses pfc-storm"], notes["network pfc-storm"]
    assert storm["summary"] == "pauses: mlx5_1: this host paused the switch 30% of the time"
    assert (storm["job_id"], network["job_id"]) == ("slurm:4711", "slurm:4713")
    assert storm["description"].startswith("Hosts affected by it: 2. On the host")
    assert network["summary"].startswith("network pfc-storm: no reporting host is the source. For example, far-")


def test_victims_are_muted_and_name_their_cause(night):
    victims = [alert for alert in night[1] if alert["labels"].get("role") == "victim"]
    assert {alert["status"]["state"] for alert in victims} == {"suppressed"}
    assert {(alert["labels"]["instance"], alert["labels"]["cause"]) for alert in victims} >= {
        ("times-out", "flaps rdma-link-flapping"),
        ("on-tcp", "no-rdma nccl-tcp-fallback"),
        ("far-1", "network pfc-storm"),
    }


def test_only_the_acknowledged_fault_is_resolved_and_not_that_of_the_dead_exporter(night):
    assert [page["groupLabels"]["cause"] for page in night[0] if page["status"] == "resolved"] == ["pauses pfc-storm"]
    standing = next(alert for alert in night[1] if alert["labels"].get("rule") == "gpu-errors")
    assert "Xid 48" in standing["annotations"]["summary"] and standing["status"]["state"] == "active"


def test_the_dashboard_shows_the_sources_of_pauses_and_a_row_for_each_job(night):
    shown = night[2]
    for title in ("Sources of pauses: rails that pause their switch", "Pauses that hosts send"):
        assert [(series["instance"], series["nic"]) for series in shown[title][0]] == [("pauses", "mlx5_1")]
    hosts, on_tcp, with_alarms, rates = ({series["job_id"] for series in answer} for answer in shown["Jobs"])
    assert hosts == with_alarms == {"slurm:4711", "slurm:4712", "slurm:4713"} and on_tcp == {"slurm:4712"}
    assert "slurm:4711" in rates
    assert {"pauses pfc-storm", "network pfc-storm"} <= {series["cause"] for series in shown["Causes"][0]}
