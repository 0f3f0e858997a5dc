"""What the chart makes of its values. Nothing is installed."""

import json
import shutil

import pytest

from hostcheck.config import parse_config
from tests.artifacts import run
from tests.cluster.node import CHART
from tests.places import CHECKOUT

AS_JSON = "kubectl patch --local --type merge --patch {} --output json --filename - | jq --slurp"


def template(version="1.34.0"):
    return f"helm template hostcheck {CHART} --kube-version {version} --values -"


def rendered(node, **values):
    objects = json.loads(node.run(f"set -o pipefail; {template()} | {AS_JSON}", json.dumps(values)))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def test_it_passes_helms_lint_and_names_this_version(node):
    from hostcheck import __version__

    node.run(f"helm lint --strict --kube-version 1.34.0 {CHART}")
    assert f"appVersion: {__version__}\n" in node.run(f"helm show chart {CHART}")


def test_the_values_become_a_config_that_hostcheck_takes(node):
    silence = {"rule": "pcie-acs-redirect", "reason": 'it\'s "needed" <here>\n# {{ x }}', "until": "2031-01-31"}
    config = {
        "expect": {"gpus": 8, "gbps": 12.5},
        "nics": {"fabric": ["mlx5_[0-7]"]},
        "severity": {"pfc-disabled": "critical"},
        "thresholds": {"memlock_bytes": 10**10},
        "silence": [silence],
    }
    text = rendered(node, config=config)["ConfigMap/hostcheck"]["data"]["config.toml"]
    policy = parse_config([("config.toml", text)]).policy
    assert (policy.expected_gpus, policy.expected_gbps, policy.fabric_nics) == (8, 12.5, ("mlx5_[0-7]",))
    assert (policy.severities, policy.thresholds.memlock_bytes) == (config["severity"], 10**10)
    assert policy.silences[0].reason == silence["reason"]


def test_the_report_is_served_only_on_request(node):
    assert "--no-report" in str(rendered(node)["DaemonSet/hostcheck"])
    assert "--no-report" not in str(rendered(node, report={"enabled": True})["DaemonSet/hostcheck"])


def test_the_alerts_and_the_dashboard_are_those_of_deploy(node, tmp_path):
    on = {"enabled": True, "labels": {"release": "monitoring"}}
    objects = rendered(node, podMonitor=on, prometheusRule=on, dashboard=on)
    dashboard = objects["ConfigMap/hostcheck-dashboard"]["data"]["hostcheck.json"]
    assert dashboard == (CHECKOUT / "deploy/grafana/hostcheck.json").read_text()

    # The rules' own tests pass on what the chart made of them.
    groups = objects["PrometheusRule/hostcheck"]["spec"]["groups"]
    (tmp_path / "recording.yml").write_text(json.dumps({"groups": groups}))
    (tmp_path / "alerts.yml").write_text("groups: []")
    run("promtool", "test", "rules", shutil.copy(CHECKOUT / "deploy/prometheus/rules-test.yml", tmp_path))

    monitor, pod = objects["PodMonitor/hostcheck"], objects["DaemonSet/hostcheck"]["spec"]["template"]
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]


def test_without_the_reporter_the_agent_has_no_token_and_no_rights(node):
    objects = rendered(node, reporter={"enabled": False}, cleanUp={"enabled": False}, nodeSelector={"pool": "gpu"})
    assert objects.keys() == {"ServiceAccount/hostcheck", "ConfigMap/hostcheck", "DaemonSet/hostcheck"}
    pod = objects["DaemonSet/hostcheck"]["spec"]["template"]["spec"]
    assert not pod["automountServiceAccountToken"] and "kubernetes" not in str(pod["containers"][0]["args"])
    assert "affinity" not in pod and pod["nodeSelector"]["pool"] == "gpu"


@pytest.mark.parametrize(
    ("values", "version", "named"),
    [
        ({"intervall": 5}, "1.34.0", "intervall"),
        ({"config": {"expected": {}}}, "1.34.0", "expected"),
        ({"state": {"hostPath": "/var/lib/kubelet", "keep": False}}, "1.34.0", "hostPath"),
        ({}, "1.29.0", "reporter.enabled=false"),
    ],
)
def test_a_mistake_is_refused_by_name(node, values, version, named):
    ran = node.attempt(template(version), json.dumps(values))
    assert ran.returncode and named in ran.stderr
