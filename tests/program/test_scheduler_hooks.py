"""The scripts in deploy/, fed by the timer's own files, with stand-ins for Slurm's tools."""

import json
import subprocess

import pytest

from tests.scheduled import DEPLOY, PORT_DOWN, Node, server_that_is

OURS = f"hostcheck: {PORT_DOWN} [needs devices=4 rdma-port-down]"
DRAIN = f"update,NodeName=gpu-01,State=DRAIN,Reason={OURS},"
UNDRAIN = "update,NodeName=gpu-01,State=UNDRAIN,"


class SlurmNode(Node):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tool("scontrol", f"printf %s, \"$@\" >>'{self.config}/updates'")
        self.tool("logger", f"echo \"$4\" >>'{self.config}/log'")
        self.is_in("idle|none")
        self.settle("DRAIN=yes\n")

    def tool(self, name, script):
        (self.config / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.config / name).chmod(0o755)

    def is_in(self, row, drained=0, others=0):
        """The cluster has so many more nodes: some that hostcheck has drained, and some that others have."""
        rows = [f"ours-{n}|{OURS}" for n in range(drained)] + [f"other-{n}|see hostcheck: x" for n in range(others)]
        (self.config / "cluster").write_text("".join(f"{each}\n" * 2 for each in ["gpu-01|none", *rows]))
        self.tool("sinfo", f"case $* in *%N*) cat '{self.config}/cluster';; *) echo '{row}'; echo '{row}';; esac")

    def settle(self, text):
        (self.config / "slurm.env").write_bytes(f"{text}PATH='{self.config}':$PATH\n".encode())

    def read(self, name):
        return (self.config / name).read_text() if (self.config / name).exists() else ""

    def run(self, script):
        variables = self.variables | {"SLURMD_NODENAME": "gpu-01"}
        return subprocess.run([DEPLOY / script], env=variables, capture_output=True, text=True, timeout=15)

    def hook(self, name):
        """Its exit status, and what it asked of scontrol."""
        (self.config / "updates").unlink(missing_ok=True)
        return self.run(f"slurm/hostcheck-{name}").returncode, self.read("updates")

    def plugin(self):
        ran = self.run("node-problem-detector/hostcheck-verdict")
        return ran.returncode, ran.stdout.rstrip("\n")


@pytest.fixture
def node(hostcheck, tmp_path, monkeypatch):
    return SlurmNode(hostcheck, tmp_path, monkeypatch)


def test_a_critical_fault_of_the_node_drains_it_with_the_finding_as_the_reason(node):
    node.tick("down")
    assert node.hook("health") == (0, DRAIN)
    assert node.hook("prolog") == (1, DRAIN)
    assert node.plugin() == (1, PORT_DOWN)
    node.is_in(f"draining|{OURS}")
    assert node.hook("health") == (0, "")
    assert node.hook("prolog") == (1, "")


@pytest.mark.parametrize(
    ("condition", "status"), [("healthy", "ok"), ("warning", "warning"), ("without subnet manager", "critical")]
)
def test_nothing_else_drains(node, condition, status):
    node.tick(condition)
    assert json.loads((node.state / "report.json").read_text())["status"] == status
    assert node.hook("health") == node.hook("prolog") == (0, "")
    assert node.plugin()[0] == 0


def test_the_hooks_only_log_until_draining_is_switched_on(node):
    node.settle("")
    node.tick("down")
    assert node.hook("health") == node.hook("prolog") == (0, "")
    assert node.read("log").count(f"would drain, with DRAIN=yes: {PORT_DOWN}") == 2
    node.is_in(f"drained|{OURS}")
    node.tick("healthy")
    assert node.hook("health") == (0, "")


@pytest.mark.parametrize(
    ("drained", "others", "settings", "drains"),
    [
        (3, 0, "", True),
        (4, 3, "", False),
        (9, 30, "", True),
        (10, 29, "", False),
        (10, 29, "MAX_DRAINED_PERCENT=50", True),
    ],
)
def test_the_circuit_breaker_opens_at_a_quarter_of_the_cluster_and_four_nodes(node, drained, others, settings, drains):
    node.tick("down")
    node.settle(f"DRAIN=yes\n{settings}\n")
    node.is_in("idle|none", drained, others)
    assert node.hook("health") == (0, DRAIN if drains else "")
    if not drains:
        assert node.hook("prolog") == (0, "")
        assert "the circuit breaker is open" in node.read("log") and PORT_DOWN in node.read("log")


def test_the_reason_keeps_what_a_lost_state_knew(node):
    node.is_in("drained|hostcheck: gpu-errors: GPU0 [x]: an Xid [needs device-missing devices=5 gpu-errors]")
    node.tick("healthy")
    assert node.hook("health") == (0, "") and "a GPU, NIC or link is missing" in node.read("log")
    node.tick("down")
    assert "[needs device-missing devices=4 devices=5 gpu-errors rdma-port-down]" in node.hook("health")[1]


def test_settings_saved_on_windows_work(node):
    node.settle("\ufeffDRAIN=yes\r\n")
    node.tick("down")
    assert node.hook("health") == (0, DRAIN)


@pytest.mark.parametrize("row", ["drained|fan swap", "drained|see hostcheck: x", "down*|Not responding"])
def test_what_others_took_out_is_left_alone(node, row):
    node.is_in(row)
    for condition in ("down", "healthy"):
        node.tick(condition)
        assert node.hook("health") == node.hook("prolog") == (0, "")


@pytest.mark.parametrize("remembers", [True, False])
def test_a_node_is_resumed_when_the_rule_passes_and_not_when_it_is_skipped(node, remembers):
    node.is_in(f"drained|{OURS}")
    node.tick("down" if remembers else "healthy")
    node.tick("unreadable")
    assert node.hook("health") == (0, "")
    assert node.plugin()[0] == (2 if remembers else 0)
    node.tick("healthy")
    assert node.hook("prolog") == (0, "")
    assert node.hook("health") == (0, UNDRAIN)


@pytest.mark.parametrize("condition", ["down", "healthy"])
@pytest.mark.parametrize("trouble", ["paused", "no result", "stale", "rebooted", "cut short", "rubbish"])
def test_without_a_fresh_result_nothing_is_drained_or_resumed(node, condition, trouble):
    server = server_that_is(condition)
    server.uptime -= 700 * (trouble == "stale")
    server.boot_id += "x" * (trouble == "rebooted")
    node.tick(server)
    verdict = node.state / "verdict"
    {
        "paused": (node.config / "pause").touch,
        "no result": verdict.unlink,
        "cut short": lambda: verdict.write_text(verdict.read_text()[:70]),
        "rubbish": lambda: verdict.write_text("fault 1+ x\n\n\n"),
    }.get(trouble, list)()
    node.is_in("idle|none" if condition == "down" else f"drained|{OURS}")
    assert node.hook("health") == node.hook("prolog") == (0, "")
    assert node.plugin()[0] == 2


@pytest.mark.parametrize(
    ("tool", "script"), [("sinfo", "exit 1"), ("sinfo", ""), ("scontrol", "exit 1"), ("scontrol", "exec sleep 18")]
)
def test_the_prolog_lets_the_job_start_if_slurm_cannot_be_told(node, tool, script):
    node.tick("down")
    node.tool(tool, script)
    assert node.hook("prolog") == (0, "")


def test_the_prolog_survives_broken_settings(node):
    node.tick("down")
    node.settle("DRAIN=yes\nif '\n")
    assert node.hook("prolog") == (0, "")


def test_a_name_stays_text_and_the_plugin_keeps_to_80_bytes(node):
    server = server_that_is("down")
    server.nics[1].name = 'é"$(false)`false`*' + "x" * 60
    node.tick(server)
    status, message = node.plugin()
    assert (status, len(message.encode())) == (1, 80)
    assert "?'$(false)`false`*xxx" in node.hook("health")[1]


def test_the_monitor_names_the_plugin_and_a_condition_that_it_declares():
    monitor = json.loads((DEPLOY / "node-problem-detector/hostcheck-monitor.json").read_text())
    (rule,) = monitor["rules"]
    assert rule["condition"] in [condition["type"] for condition in monitor["conditions"]]
    assert (DEPLOY / "node-problem-detector" / rule["path"].rpartition("/")[2]).exists()
