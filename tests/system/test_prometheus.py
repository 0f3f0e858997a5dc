"""Needs Debian's prometheus and prometheus-node-exporter."""

import json
import re
import string
import subprocess
import time
import urllib.parse

import pytest

from hostcheck.cli import execute
from tests.builder import gpu_server
from tests.links import with_modules, with_switches
from tests.places import CHECKOUT
from tests.rules.servers import with_answer
from tests.serving import node_exporter, running, serving, wait_for

DEPLOY = CHECKOUT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/hostcheck.json").read_text())
ROUTES = {"by-serve": "hostcheck", "by-textfile": "node"}  # a host's name and its job


def promtool(*arguments, given=""):
    ran = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def exporters(tmp_path_factory):
    """A host with a port down, by both routes."""
    server, folder = gpu_server(), tmp_path_factory.mktemp("exporters")
    server.nics[3].state = "DOWN"
    with_answer(
        with_modules(with_switches(server)), "ethtool_statistics_rail0", rx_corrected_bits_phy=9, rx_bits_phy=99
    )
    server.files["/proc/stat"] = f"btime {time.time() - server.uptime:.0f}\n"
    host = server.write(folder / "host")
    assert execute(["run", "--from", host, "--format=prometheus", f"--output={folder}/hostcheck.prom"]) == 2
    textfile = ("--collector.textfile", f"--collector.textfile.directory={folder}")
    with serving("--from", host) as daemon, node_exporter(*textfile) as node:
        wait_for(lambda: daemon.get("/healthz")[0] == 200)
        yield daemon, node, folder / "hostcheck.prom"


@pytest.fixture(scope="module")
def query(exporters, tmp_path_factory):
    """Asks a Prometheus that runs deploy/'s files, with their targets replaced and their waits cut."""
    folder = tmp_path_factory.mktemp("prometheus")
    for name in ("recording.yml", "alerts.yml"):
        (folder / name).write_text(re.sub(r"for: \d+m", "for: 1s", (DEPLOY / "prometheus" / name).read_text()))
    daemon, node, _ = exporters
    targets = iter(zip((daemon.port, node.port), ROUTES, strict=True))
    config, replaced = re.subn(
        r"targets: .*",
        lambda _: '{{targets: ["127.0.0.1:{}"], labels: {{instance: {}}}}}'.format(*next(targets)),
        re.sub(r"scrape_interval: \w+", "scrape_interval: 1s", (DEPLOY / "prometheus/prometheus.yml").read_text()),
    )
    assert replaced == 2
    (folder / "prometheus.yml").write_text(f"global: {{evaluation_interval: 1s}}\n{config}")
    options = (f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data")
    with running("prometheus", "--web.listen-address=ADDRESS", *options) as prometheus:

        def ask(expression):
            status, body = prometheus.get(f"/api/v1/query?query={urllib.parse.quote(expression)}")
            assert status == 200, f"{expression}: {body}"
            return [row["metric"] for row in json.loads(body)["data"]["result"]]

        wait_for(lambda: prometheus.get("/-/ready")[0] == 200)
        wait_for(lambda: len(ask("instance_nic:hostcheck_port_pause_received_seconds:rate10m{nic='mlx5_0'}")) == 2, 60)
        yield ask


def test_the_config_and_the_rules_pass_promtool():
    assert "SUCCESS" in promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in promtool("test", "rules", DEPLOY / "prometheus/rules-test.yml")


def test_promtool_has_nothing_to_say_of_either_route(exporters):
    daemon, _, textfile = exporters
    for text in (daemon.get("/metrics")[1], textfile.read_text()):
        assert "hostcheck_finding{" in text and promtool("check", "metrics", given=text) == ""


def test_both_routes_give_the_same_findings(query):
    found = {(row["instance"], row["job"], row["subject"]) for row in query("hostcheck_finding{severity='critical'}")}
    subjects = {subject for _, _, subject in found}
    assert "mlx5_3" in subjects and found == {(*route, subject) for route in ROUTES.items() for subject in subjects}


def test_the_fault_fires_one_alert_for_each_host_and_nothing_else_does(query):
    wait_for(lambda: len(query("ALERTS{alertstate='firing'}")) >= 2)
    alerts = sorted((row["instance"], row["alertname"], row.get("rule"), row.get("device")) for row in query("ALERTS"))
    assert alerts == [(host, "HostcheckCritical", "rdma-port-down", "mlx5_3") for host in ROUTES]


@pytest.mark.parametrize("host", ROUTES)
def test_every_query_of_the_dashboard_has_data(query, host):
    def ask(template):
        return query(string.Template(template).substitute(instance=host, nic="mlx5_0", window="10m", __range="6h"))

    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    wait_for(lambda: len(ask("instance_device:hostcheck_finding:max")) == 2)
    # No host here is silent or partly checked: rules-test.yml has some. test_alertmanager.py has jobs and pauses.
    empty = [each for each in expressions if not ask(each) and not re.search("hostcheck_job_|pause_sent.* > 0", each)]
    assert empty == ["instance:hostcheck_partly_checked:group", "instance:hostcheck_silent:group"]
    menus = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    for menu, choice in zip(menus, (host, "mlx5_0"), strict=True):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", menu).groups()
        assert choice in {row[label] for row in ask(selector)}
