import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from hostcheck.checking import judge
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from hostcheck.outputs.commands.watch import RatesLayout, paint
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.traffic.rates import Interval, Reading
from tests.builder import gpu_server
from tests.checking import later
from tests.golden import assert_golden
from tests.job_hosts import GB, SS, add_rank, carry, connect, hold_queue_pair, put_in_pod, without_bytes
from tests.rules.servers import port_folder, with_job

SIZES = {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 1}


def interval_between(before, after):
    readings = [Reading(collect(each.capture()), {}, at) for at, each in enumerate((before, after))]
    report = judge(readings[1].host, Policy(), History())
    return report, Interval(*readings, report.views)


def busy_second(gpus=8):
    """Slurm's job is on RDMA and a pod on TCP. Of the last two rails, one is paused and one idle."""
    before = put_in_pod(add_rank(with_job(gpu_server(gpus), env={"SLURM_JOB_ID": 4711}), 4000, SIZES), 4000)
    after = later(before, 1)
    for nic in after.nics[:-1]:
        carry(nic, 45 * GB)
        nic.counters |= {"port_rcv_data": 10 * GB, "np_ecn_marked_roce_packets": 1200, "packet_seq_err": 3}
    after.nics[-2].counters["rx_prio3_pause_duration"] = 400_000
    after.files[SS] = after.files[SS].replace(str(60 * GB), str(61 * GB))
    return before, after


def screen_of(before, after, width=80, height=24):
    report, interval = interval_between(before, after)
    (layout := RatesLayout()).remember(interval)
    return [paint(line, Screen()) for line in layout.lines(report, interval, width, height)]


@pytest.fixture
def watch(hostcheck, tmp_path, monkeypatch):
    """Watches a folder that holds the first server, and the second once `watch` has begun to wait."""

    def run(before, after, *options):
        def rewrite(_):
            for path, content in after.tree().files.items() - before.tree().files.items():
                Path(f"{tmp_path}{path}").write_bytes(content)

        monkeypatch.setattr(time, "sleep", rewrite)
        return hostcheck("watch", "--from", before.write(tmp_path), *options)

    return run


def test_json_has_a_line_for_each_interval(watch):
    ran = watch(*busy_second(3), "--count", 2, "--format", "json")
    first, second = map(json.loads, ran.out.splitlines())
    rails = [(each["name"], each["sent_gbps"], each["received_gbps"], each["state"]) for each in first["rails"]]
    assert rails == [("mlx5_0", 360, 320, "ok"), ("mlx5_1", 360, 320, "paused"), ("mlx5_2", 0, 0, "idle")]
    jobs = [(each["id"], each["rdma_gbps"], each["tcp_gbps"]) for each in first["jobs"]]
    assert jobs == [("pod:ml/bert-0", 0, 8), ("slurm:4711", 680, 0)]
    assert {(each["sent_gbps"], each["state"]) for each in second["rails"]} == {(0, "ok")}
    assert (ran.status, ran.err) == (0, "")


def test_a_new_xid_is_shown_at_the_next_interval(watch):
    after = later(before := gpu_server(2), 1)
    after.kernel_log = [f"[86400.5] NVRM: Xid (PCI:{after.gpus[0].pci.bdf[:-2]}): 79, GPU has fallen off the bus."]
    ran = watch(before, after, "--count", 1, "--format", "json")
    assert [each["rule"] for each in json.loads(ran.out)["findings"]] == ["gpu-errors"]


def test_off_a_terminal_it_prints_blocks(watch):
    ran = watch(*busy_second(3), "--count", 2)
    assert ran.out.count("RAIL ") == 2 and "\x1b" not in ran.out


def test_between_full_readings_it_runs_no_tool(watch, monkeypatch):
    asked, command = [], Capture.command
    monkeypatch.setattr(Capture, "command", lambda *argv, **more: asked.append(argv[1:]) or command(*argv, **more))
    watch(*busy_second(2), "--count", 4)
    assert asked.count(("nvidia-smi", "-q", "-x")) == 1


def test_live_it_leaves_the_state_alone(hostcheck, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path))
    (tmp_path / "state.json").write_text("damaged")
    assert hostcheck("watch", "--count", 1, "--interval", 0.05).status == 0
    assert {path.name: path.read_text() for path in tmp_path.glob("state*")} == {"state.json": "damaged"}


@pytest.mark.parametrize("option", [("--interval", 0), ("--interval", "nan"), ("--count", 0)])
def test_bad_options(hostcheck, option):
    ran = hostcheck("watch", *option)
    assert ran.status == 3 and option[0] in ran.err


def test_the_screen():
    assert_golden("watch.txt", "\n".join(screen_of(*busy_second())[1:]) + "\n")


@pytest.mark.parametrize("height", [1, 8, 12, 24])
def test_on_a_short_screen_what_stands_out_stays(height):
    lines = screen_of(*busy_second(20), height=height)
    assert len(lines) <= height and max(map(len, lines)) <= 80
    assert lines[0].endswith("pod:ml/bert-0 on TCP; mlx5_18 paused; mlx5_19 idle")
    assert height < 24 or all(word in "\n".join(lines) for word in (" PAUSED\n", " IDLE\n", "slurm:4711", "CRITICAL"))


def test_what_cannot_be_measured_is_not_zero():
    after, before = busy_second(2)  # so the counters fall
    assert interval_between(before, after)[1].rails[0][3:5] == (None, None)
    assert [job.tcp_gbps for job in interval_between(after, without_bytes(before))[1].jobs] == [None, None]


def test_a_connection_that_is_found_late_is_no_burst():
    before = add_rank(gpu_server(2), 4000, SIZES)
    (job,) = interval_between(before, connect(later(before, 1), 4000, sent=500 * GB))[1].jobs
    assert job.tcp_gbps == 0


def test_a_rail_that_two_jobs_hold_bounds_the_rate_of_each():
    before, after = (hold_queue_pair(each, 4000) for each in busy_second(2))
    assert "\n".join(screen_of(before, after)).count("<680.0") == 2


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 65536)
    return seen


@pytest.mark.parametrize("ending", [b"q", signal.SIGTERM])
def test_it_follows_a_resize_and_restores_the_terminal(tmp_path, ending):
    ours, theirs = pty.openpty()
    modes = termios.tcgetattr(theirs)
    command = [sys.executable, "-m", "hostcheck", "watch", "--interval", "0.1", "--from", gpu_server().write(tmp_path)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as child:
        try:
            assert b"\x1b[?1049h" in read_until(ours, b"mlx5_7")
            assert termios.tcgetattr(theirs) != modes
            fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 10, 60, 0, 0))
            child.send_signal(signal.SIGWINCH)
            read_until(ours, b"more, at")
            os.write(ours, ending) if ending == b"q" else child.send_signal(ending)
            read_until(ours, b"\x1b[?1049l")
            assert child.wait(60) == 0 and termios.tcgetattr(theirs) == modes
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_a_counter_that_can_no_longer_be_read_gives_no_rate(watch):
    before, after = busy_second(3)
    after.files[f"{port_folder(after.nics[0])}/hw_counters/packet_seq_err"] = "N/A (no PMA)\n"
    ran = watch(before, after, "--count", 1, "--format", "json")
    assert [rail["state"] for rail in json.loads(ran.out)["rails"]] == ["ok", "paused", "idle"]
