"""The live source on sick hosts of our own making: pipes that block, and tools that misbehave."""

import os
import signal
import threading

import psutil
import pytest

from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.live import HUNG, LiveSource
from tests.builder import gpu_server
from tests.serving import wait_for


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Installs a shell script as `sick-tool`; it notes each start in `starts`."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(script):
        (tmp_path / "sick-tool").write_text(f"#!/bin/sh\necho $$ >> {tmp_path}/starts\n{script}\n")
        (tmp_path / "sick-tool").chmod(0o755)
        return tmp_path / "starts"

    return install


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class OnlyFiles(LiveSource):
    def _run(self, argv):
        return self.read("/no-tool")

    def query(self, name, *arguments):
        return self.read("/no-kernel")


def test_a_read_that_blocks_costs_only_its_facts_and_is_not_repeated(tmp_path):
    server = gpu_server(2)
    root = server.write(tmp_path)
    os.unlink(pipe := f"{root}{server.nics[0].pci.folder}/infiniband/mlx5_0/ports/1/counters/symbol_error")
    os.mkfifo(pipe)
    source, threads = OnlyFiles(deadline=1, root=root), threading.active_count()
    for _ in range(3):
        source.renew()
        ports = collect(source).counters.ports
        assert (ports["mlx5_0", 1]["symbol_error"].why, ports["mlx5_1", 1]["symbol_error"].value) == (HUNG, 0)
        assert ports["mlx5_0", 1]["packet_seq_err"].known
    assert threading.active_count() <= threads + 1
    os.close(os.open(pipe, os.O_WRONLY))


def test_a_tool_that_hangs_is_killed_with_its_children_and_asked_once(tool):
    starts, source = tool("sleep 600 & echo $! > $1; wait"), LiveSource(deadline=1)
    assert source.command("sick-tool", f"{starts}.child").value.status is None
    assert source.command("sick-tool", "--other").value.status is None
    assert len(starts.read_text().split()) == 1
    assert wait_for(lambda: has_ended(int(starts.with_suffix(".child").read_text())))


def test_a_tool_that_prints_without_end_is_cut_off(tool):
    tool("exec yes")
    assert "printed more than" in LiveSource(deadline=60).command("sick-tool").value.error


def test_a_tool_that_survives_the_kill_holds_off_later_runs(tool, tmp_path):
    starts = tool(f"setsid sleep 600 & echo $! > {tmp_path}/survivor; wait")
    try:
        outputs = [LiveSource(0.5, str(tmp_path)).command("sick-tool").value for _ in range(3)]
        assert ([output.status for output in outputs], len(starts.read_text().split())) == ([None] * 3, 1)
        assert "earlier call" in outputs[-1].error
    finally:
        os.kill(int((tmp_path / "survivor").read_text()), signal.SIGKILL)


def test_a_tool_that_fails_or_is_missing_is_unknown_with_why(tool):
    tool("echo oops >&2; exit 9")
    source = LiveSource()
    assert source.command("sick-tool").value[1:] == ("oops\n", 9)
    assert (source.output("sick-tool").why, source.output("no-tool").why) == (
        "sick-tool failed",
        "no-tool is not installed",
    )
