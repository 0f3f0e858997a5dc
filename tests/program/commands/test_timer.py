import errno
import json

import pytest

from hostcheck.state.store import Store
from tests.checking import acknowledged, check
from tests.scheduled import PORT_DOWN, Node, server_that_is


@pytest.fixture
def node(hostcheck, tmp_path, monkeypatch):
    return Node(hostcheck, tmp_path, monkeypatch)


def test_a_finding_is_written_and_is_no_failure(node, tmp_path):
    assert node.tick("down", "--textfile-dir", tmp_path).status == 0
    assert json.loads((node.state / "report.json").read_text())["status"] == "critical"
    assert "\nhostcheck_status 2" in (tmp_path / "hostcheck.prom").read_text()


def test_only_changes_are_logged(node):
    logged = [
        node.tick(each).out for each in ("healthy", "down", "down", "unreadable", "down", "unreadable", "healthy")
    ]
    assert logged == ["", f"appeared: critical {PORT_DOWN}\n", "", "", "", "", f"cleared: critical {PORT_DOWN}\n"]


def test_ack_ends_a_finding_that_can_no_longer_be_checked(node):
    node.tick("down")
    node.tick(server := server_that_is("unreadable"))
    assert (node.state / "verdict").read_text().startswith("unknown ")
    report = check(server).report
    Store(str(node.state), print, name="replay").change_all(lambda state: acknowledged(state, report, "rdma-port-down"))
    node.tick(server)
    assert (node.state / "verdict").read_text().startswith("good ")


def test_nothing_is_checked_during_a_pause(node):
    node.tick("healthy")
    (node.config / "pause").touch()
    assert node.tick("down") == (0, "", "")
    assert json.loads((node.state / "report.json").read_text())["status"] == "ok"
    assert not (node.state / "verdict").exists()
    metrics = (node.state / "hostcheck.prom").read_text()
    assert "\nhostcheck_paused 1" in metrics
    assert "hostcheck_status" not in metrics


def test_a_file_that_cannot_be_written_fails_the_run_and_costs_no_other(node, tmp_path):
    ran = node.tick("down", "--textfile-dir", tmp_path / "gone")
    assert ran.status == 3
    assert "gone/hostcheck.prom: No such file" in ran.err
    assert (node.state / "verdict").read_text().startswith("fault ")


@pytest.mark.parametrize("damage", ["", "[]", '{"findings": [{"rule": 1}]}', "\0"])
def test_a_damaged_memory_of_the_last_release_costs_a_repeated_line(node, damage):
    node.state.mkdir()
    (node.state / "standing.json").write_text(damage)
    ran = node.tick("down")
    assert (ran.status, ran.out) == (0, f"appeared: critical {PORT_DOWN}\n")
    assert "standing.json cannot be read" in ran.err


def test_a_capture_is_not_taken_for_this_host(node, monkeypatch):
    monkeypatch.delenv("HOSTCHECK_STATE_DIR")
    assert node.tick("down").status == 3


@pytest.mark.parametrize("can_overwrite", [True, False])
def test_with_a_full_disk_no_older_good_is_left_standing(node, monkeypatch, can_overwrite):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.tick("healthy")
    monkeypatch.setattr("os.fsync", fail)
    if not can_overwrite:
        monkeypatch.setattr("hostcheck.files.math.ceil", lambda _: 0)
    assert node.tick("down").status == 3
    for name, sign in {
        "verdict": "fault ",
        "report.json": '"status": "critical"',
        "hostcheck.prom": "_status 2",
    }.items():
        assert not (node.state / name).exists() or sign in (node.state / name).read_text()
    assert (node.state / "verdict").exists() == can_overwrite


@pytest.mark.parametrize(
    ("rules", "verdict"), [('["roce-mtu"]', "fault"), ('["roce-*"]', "fault"), ('["pfc-disabled"]', "good")]
)
def test_a_site_chooses_further_rules_that_drain(node, rules, verdict):
    server = server_that_is("warning")
    server.files["/etc/hostcheck/config.toml"] = f"[drain]\nrules = {rules}\n"
    node.tick(server)
    assert (node.state / "verdict").read_text().split()[0] == verdict


@pytest.mark.parametrize("can_overwrite", [True, False])
def test_with_a_full_disk_run_leaves_no_older_ok_in_its_output(hostcheck, tmp_path, monkeypatch, can_overwrite):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (output := tmp_path / "hostcheck.prom").write_text("hostcheck_status 0\n".ljust(99_000 if can_overwrite else 0))
    capture = server_that_is("down").write(tmp_path / "capture")
    monkeypatch.setattr("os.fsync", fail)
    ran = hostcheck("run", "--from", capture, "--format", "prometheus", "--output", output)
    if can_overwrite:
        assert ran.status == 2 and "hostcheck_status 2" in output.read_text()
    else:
        assert ran.status == 3 and "No space left" in ran.err and not output.exists()
