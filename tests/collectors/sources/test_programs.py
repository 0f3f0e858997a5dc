"""Other programs, when several runs want one and when a run is stopped."""

import fcntl
import os
import subprocess
import sys
import time

import psutil
import pytest

from hostcheck.collectors.sources.programs import ProgramRunner
from tests.serving import wait_for


def test_no_child_outlives_a_run_that_is_killed(tmp_path):
    tool = ["sh", "-c", f"sleep 600 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait"]
    script = f"from {ProgramRunner.__module__} import ProgramRunner; ProgramRunner(600, None).run({tool}, 'sh')"
    with subprocess.Popen([sys.executable, "-c", script]) as run:
        assert wait_for((tmp_path / "pid").exists)
        grandchild = psutil.Process(int((tmp_path / "pid").read_text()))
        assert wait_for(lambda: len(psutil.Process(run.pid).children()) == 2)  # the tool and its guard
        run.kill()
    assert wait_for(lambda: not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE)


def test_waiting_behind_another_run_is_no_hang_until_that_one_is_overdue(tmp_path, monkeypatch):
    monkeypatch.setattr(f"{ProgramRunner.__module__}._GRACE", 0.05)
    runner = ProgramRunner(0.05, str(tmp_path))
    with open(lock := tmp_path / "true.lock", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        os.utime(lock, (0, time.time() + 600))
        with pytest.raises(OSError, match="other runs are waiting"):
            runner.run(["true"], "true")
        os.utime(lock, (0, time.time() - 600))
        assert runner.run(["true"], "true").status is None
