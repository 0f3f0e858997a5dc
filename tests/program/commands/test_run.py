import json
import os
import pty
import subprocess
import sys

import pytest

from hostcheck import __version__
from hostcheck.rules.catalogue import all_rules
from tests.builder import Server, gpu_server
from tests.checking import later
from tests.demo import faulty_server
from tests.golden import assert_golden
from tests.places import CHECKOUT


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return faulty_server().write(tmp_path_factory.mktemp("faulty"))


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return gpu_server().write(tmp_path_factory.mktemp("healthy"))


@pytest.mark.parametrize(
    ("name", "arguments", "status"),
    [
        ("run.txt", ["run"], 2),
        ("run.json", ["run", "--format", "json"], 2),
        ("nccl.txt", ["nccl", "--env", "NCCL_IB_DISABLE=0"], 0),
        ("nccl-suggest.txt", ["nccl", "--suggest"], 0),
        ("qos.txt", ["qos"], 1),
        ("topo.txt", ["topo"], 0),
        ("affinity.txt", ["affinity"], 0),
        ("affinity-gres.txt", ["affinity", "--format", "gres"], 0),
    ],
)
def test_outputs_for_the_example_server(hostcheck, faulty, name, arguments, status):
    ran = hostcheck(*arguments, "--from", faulty)
    assert (ran.status, ran.err) == (status, "")
    assert_golden(name, ran.out.replace(__version__, "VERSION"))


def test_the_best_gpus_of_the_example_server_are_its_sound_ones(hostcheck, faulty):
    ran = hostcheck("affinity", "--format", "env", "--gpus", "2", "--from", faulty)
    assert (ran.status, ran.err.count("is passed over")) == (0, 2)
    assert_golden("affinity-env.txt", ran.out)


@pytest.mark.parametrize("command", ["nccl", "qos", "topo", "affinity"])
def test_every_command_has_a_json_form(hostcheck, healthy, command):
    fields = json.loads(hostcheck(command, "--from", healthy, "--format", "json").out)
    assert (fields["schema"], fields["host"]) == (1 if command in ("topo", "affinity") else 2, "gpu-01")


def test_the_rule_reference_is_up_to_date(hostcheck):
    assert hostcheck("rules", "--format", "markdown").out == (CHECKOUT / "docs/rules.md").read_text(), "run `make docs`"


def test_a_healthy_server_fits_one_screen(hostcheck, healthy):
    lines = hostcheck("run", "--from", healthy).out.splitlines()
    assert lines[0].startswith("gpu-01: OK")
    assert len(lines) <= 8


def test_equal_findings_fold_into_one_with_every_command(hostcheck, tmp_path):
    out = hostcheck("run", "--from", gpu_server(8, ecn=()).write(tmp_path)).out
    assert (out.count("WARNING ecn-disabled"), out.count("mlx5_[0-7]: ECN is off"), out.count("echo 1 |")) == (1, 1, 8)


def test_a_host_with_nothing_says_so(hostcheck, tmp_path):
    assert hostcheck("run", "--from", Server().write(tmp_path))[:2] == (
        0,
        "gpu-01: OK. No GPU and no RDMA NIC, so nothing to check.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--only", "roce"], 1),
        (["--only", "roce,pcie", "--skip", "pfc-disabled,pfc-switch-mismatch", "--skip", "qos-inconsistent pcie"], 0),
        (["--skip", "nccl", "--fail-on", "critical"], 0),
        (["--fail-on", "critical"], 2),
        (["--require", "pcie-link-degraded"], 2),
        (["--require", "pfc-storm"], 3),
        (["--only", "roce", "--require", "pcie-link-degraded"], 3),
    ],
)
def test_exit_statuses(hostcheck, faulty, arguments, status):
    assert hostcheck("run", "--from", faulty, *arguments).status == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--only", "pfc-disbled"], 'did you mean "pfc-disabled"?'),
        (["explain", "nope"], 'unknown rule "nope"'),
        (["run", "--from", "/nonexistent"], "No such file"),
        (["run", "--env", "NCCL_NET"], "NAME=VALUE"),
        (["run", "--sample", "1"], "10 to 3600"),
        (["run", "--format", "yaml"], "yaml"),
        (["run", "--bogus"], "--bogus"),
        (["run", "--output", "/nonexistent/report"], "cannot write /nonexistent/report"),
        (["nccl", "--pid", "4194305"], "no process"),
        (["affinity", "--local-rank", "0"], "COMMAND"),
    ],
)
def test_bad_usage_is_status_3_with_its_cause(hostcheck, arguments, message):
    ran = hostcheck(*arguments)
    assert (ran.status, ran.out) == (3, "")
    assert message in ran.err


def test_since_takes_rates_from_the_same_host_only(hostcheck, tmp_path):
    before, other = gpu_server(1), gpu_server(1, hostname="gpu-02")
    after, other.boot_id = later(before), "boot-2"
    after.nics[0].counters["link_downed"] = 2
    run = ("run", "--from", after.write(tmp_path / "after"), "--since")
    assert "went down 2 times" in hostcheck(*run, before.write(tmp_path / "before")).out
    assert "is a capture of gpu-02" in hostcheck(*run, other.write(tmp_path / "other")).err


def test_output_replaces_a_file_whole_and_keeps_its_mode(hostcheck, faulty, tmp_path):
    (report := tmp_path / "report.json").write_text("old")
    report.chmod(0o600)
    assert hostcheck("run", "--from", faulty, "--format", "json", "--output", report).out == ""
    assert (json.loads(report.read_text())["status"], report.stat().st_mode & 0o777) == ("critical", 0o600)
    assert os.listdir(tmp_path) == ["report.json"]


@pytest.mark.parametrize("command", ["run", "nccl", "qos", "topo", "affinity"])
def test_text_from_a_host_cannot_drive_the_terminal(hostcheck, tmp_path, command):
    server = gpu_server(2, hostname="gpu\x1b[2J\n[bold]")
    server.nics[1].name, server.nics[1].pfc = "x\x1b]0;\x07[red]", ()
    out = hostcheck(command, "--from", server.write(tmp_path)).out
    assert "[red]" in out
    assert out.replace("\n", "").isprintable()


def test_colour_is_for_terminals(faulty):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "hostcheck", "run", "--only", "nccl", "--from", faulty]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    subprocess.run(command, stdout=writer, env=environment, check=False)
    assert b"\x1b[1;31mCRITICAL" in os.read(reader, 4096)


def test_every_rule_explains_itself(hostcheck):
    for rule in all_rules().values():
        assert rule.title.endswith(".") and rule.manual and set(rule.explained_by) <= all_rules().keys()
    assert "priority flow control" in hostcheck("explain", "pfc-disabled").out
    assert len(json.loads(hostcheck("rules", "--format", "json").out)) == len(all_rules())


def test_version(hostcheck):
    assert hostcheck("--version")[:2] == (0, f"hostcheck {__version__}\n")


def test_a_qos_text_alone_does_not_show_that_the_port_is_up(hostcheck, tmp_path):
    (paste := tmp_path / "paste").write_text("Pause parameters for rail0:\nAutonegotiate: off\nRX: off\nTX: off\n")
    checks = json.loads(hostcheck("run", "--from", paste, "--format", "json").out)["checks"]
    assert [check["rule"] for check in checks if check["result"] == "pass"] == ["pfc-global-pause"]
    assert "--format json has more." in " ".join(hostcheck("run", "--from", paste).out.split())


def test_h_is_help(hostcheck):
    assert hostcheck("run", "-h") == hostcheck("run", "--help")
    assert hostcheck("-h").status == 0
