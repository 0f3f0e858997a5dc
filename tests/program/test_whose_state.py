"""The state belongs to one machine, and to that machine's own config."""

import pytest

from hostcheck.collectors.sources import live
from hostcheck.state.memory import State
from hostcheck.state.store import Store
from tests.builder import gpu_server
from tests.checking import check, later

FIRST = {"board": 1, "install": 1, "name": 1, "boot": 1}
NO_BOARD = {"install": 1, "name": 1, "boot": 1}


@pytest.mark.parametrize(
    ("writer", "changed", "is_kept"),
    [
        (FIRST, {"boot": 2}, True),
        (FIRST, {"boot": 2, "name": 2}, True),
        (FIRST, {"boot": 2, "install": 2}, True),
        (FIRST, {"boot": 2, "board": 2}, False),
        (FIRST, {"boot": 2, "name": 2, "install": 2}, False),
        (NO_BOARD, {"name": 2}, True),
        (NO_BOARD, {"boot": 2, "name": 2}, False),
        ({}, FIRST, True),
    ],
    ids=[
        *("reboot", "renamed", "stateless image", "clone", "clone among boards with one id"),
        *("renamed while up", "clone with no board id", "written by an older release"),
    ],
)
def test_a_clone_starts_afresh(tmp_path, writer, changed, is_kept):
    with (store := Store(str(tmp_path), print, writer)).locked():
        store.save(check(gpu_server(1)).state)
    assert (Store(str(tmp_path), print, writer | changed).load() != State()) == is_kept


@pytest.fixture
def on(hostcheck, tmp_path, monkeypatch):
    """Runs a command as if this machine were the server."""
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr("hostcheck.maintenance.PAUSE_FILE", str(tmp_path / "pause"))

    def run(server, *arguments):
        (source := server.capture()).answer_cache = None
        monkeypatch.setattr(live, "LiveSource", lambda *_, **__: source)
        return hostcheck(*arguments)

    return run


def flapped(server):
    after = later(server)
    after.nics[0].counters["link_downed"] = 1
    return after


@pytest.mark.parametrize("option", ["--config", "--env", "--since"])
def test_a_what_if_run_leaves_the_timers_memory_alone(on, tmp_path, option):
    on(server := gpu_server(2), "systemd", "check")
    before = (tmp_path / "state/state.json").read_bytes()
    (tmp_path / "trial.toml").write_text("[thresholds]\nlink_downs = 1\n")
    value = {
        "--config": tmp_path / "trial.toml",
        "--env": "NCCL_IB_HCA=mlx5",
        "--since": server.write(tmp_path / "old"),
    }
    assert "WARNING rdma-link-flapping" in on(flapped(server), "run", option, value[option]).out
    assert (tmp_path / "state/state.json").read_bytes() == before


def test_a_run_that_is_repeated_with_its_config_has_a_baseline(on, tmp_path):
    (config := tmp_path / "trial.toml").write_text("[expect]\ngpus = 2\n")
    on(server := gpu_server(2), "run", "--config", config)
    assert "WARNING rdma-link-flapping" in on(flapped(server), "run", "--config", config).out


def test_a_trial_knows_of_an_xid_that_only_the_timer_saw(on, tmp_path):
    (config := tmp_path / "trial.toml").write_text("[expect]\ngpus = 2\n")
    on(server := gpu_server(2), "run", "--config", config)
    sick = later(server)
    sick.kernel_log = [f"[100.0] NVRM: Xid (PCI:{sick.gpus[0].pci.bdf[:-2]}): 74, NVLink: fatal error"]
    on(sick, "systemd", "check")
    assert "CRITICAL gpu-errors" in on(later(server), "run", "--config", config).out


@pytest.mark.parametrize(("is_paused", "meanwhile"), [(True, "systemd check"), (True, "run"), (False, "")])
def test_what_was_done_during_a_pause_is_no_flap(on, tmp_path, is_paused, meanwhile):
    on(server := gpu_server(2), "systemd", "check")
    if is_paused:
        (tmp_path / "pause").touch()
        on(server, *meanwhile.split())
        (tmp_path / "pause").unlink()
    assert ("rdma-link-flapping" in on(flapped(server), "systemd", "check").out) != is_paused
