"""One page for each cause. Needs Debian's prometheus and prometheus-alertmanager."""

import json

import pytest

from hostcheck.outputs.metrics.prometheus import render
from tests.incidents import checked, damages, flaps, paused, pausing, times_out
from tests.serving import wait_for
from tests.system.paging import STEP, played


def metrics(name, *counters, is_over=False, **settings):
    report = checked(*counters, **settings).report
    findings = tuple(finding._replace(last_seen=1 if is_over else None) for finding in report.outcome.findings)
    report = report._replace(hostname=name, outcome=report.outcome._replace(findings=findings))
    return f"{render(report)}hostcheck_stale 0\n"


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """The pages that were sent, and the alerts that stand at the end."""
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
        return list(pages), json.loads(alertmanager.get("/api/v2/alerts")[1])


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
    assert storm["description"].startswith("Hosts that suffer from it: 2. On the host")
    assert network["summary"].startswith("network pfc-storm: no host that reports is the source. For example, far-")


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
