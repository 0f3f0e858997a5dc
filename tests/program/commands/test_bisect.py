"""`hostcheck bisect` on shell scripts that stand in for jobs."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from hostcheck.bisect import supervisor
from hostcheck.commands import bisect as command
from hostcheck.commands.target import Target
from tests.builder import gpu_server
from tests.golden import assert_golden
from tests.serving import wait_for

NEEDS_P2P_OFF = '[ "$NCCL_P2P_DISABLE" = 1 ]'
STARTED = "{0}:7:7 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1000 commId 0x5 - Init COMPLETE"


class Bench:
    def __init__(self, folder, monkeypatch, hostcheck):
        self.folder, self.monkeypatch, self.hostcheck = folder, monkeypatch, hostcheck
        self.server = gpu_server(2)
        monkeypatch.chdir(folder)
        for name in [name for name in os.environ if name.startswith("NCCL_")]:
            monkeypatch.delenv(name)

    def run(self, *arguments):
        if not (self.folder / "host").exists():
            self.server.write(self.folder / "host")
        self.monkeypatch.setattr(command, "Target", lambda _, config: Target(str(self.folder / "host"), config))
        return self.hostcheck("bisect", *arguments)

    def bisect(self, script, *options, words=()):
        return self.run("--logs", "logs", *options, "--", "sh", "-c", f"echo >>runs; {script}", "job", *words)

    def report(self, script, *options, **more):
        return json.loads(self.bisect(script, "--format", "json", *options, **more).out)

    @property
    def runs(self):
        return len((self.folder / "runs").read_text())


@pytest.fixture
def bench(tmp_path, monkeypatch, hostcheck):
    return Bench(tmp_path, monkeypatch, hostcheck)


def test_a_cure_is_joined_with_the_finding_that_explains_it(bench):
    bench.server.nics[1].port.acs = 0x1D
    ran = bench.bisect(NEEDS_P2P_OFF)
    assert ran.status == 0 and "run 3 with peer-to-peer off (at most 16 h left)" in ran.err
    assert_golden("bisect.txt", ran.out[: ran.out.index(f"{bench.runs} runs took")])
    summary = (bench.folder / "logs/summary.md").read_text()
    assert "| 3 | NCCL_P2P_DISABLE=1 | worked after" in summary and "pcie-acs-redirect" in summary


def test_each_trial_has_its_change_outcome_and_log(bench):
    report = bench.report(f'echo "p2p=$NCCL_P2P_DISABLE debug=$NCCL_DEBUG"; {NEEDS_P2P_OFF}')
    assert report["cure"] == {"set": {"NCCL_P2P_DISABLE": "1"}, "unset": [], "without_hosts": [], "library": None}
    assert [trial["outcome"] for trial in report["trials"][:3]] == ["failed", "failed", "ok"]
    with open(report["trials"][2]["log"]) as log:
        assert log.read() == "p2p=1 debug=INFO\n"


def test_hosts_are_put_into_the_command(bench):
    script = '[ "$(echo $1 | tr , " " | wc -w)" = "${2#-N}" ] && case $1 in *gpu-3*) false;; esac'
    report = bench.report(script, "--hosts", "gpu-[1-6]", words=["{hosts}", "-N{count}"])
    assert report["cure"]["without_hosts"] == ["gpu-3"]


def test_env_carries_the_change_through_a_launcher_that_drops_variables(bench, monkeypatch):
    monkeypatch.setenv("NCCL_IB_TC", "a b")
    report = bench.report("""env -i {env} sh -c '[ "$NCCL_IB_TC" = "a b" ] && [ "$NCCL_PXN_DISABLE" = 1 ]'""")
    assert report["cure"]["set"] == {"NCCL_PXN_DISABLE": "1"}


def test_another_library_is_preloaded(bench):
    (bench.folder / "new/lib").mkdir(parents=True)
    (bench.folder / "new/lib/libnccl.so.2").touch()
    report = bench.report("case $LD_PRELOAD in */new/*) ;; *) false;; esac", "--library", "new")
    assert report["cure"]["library"] == str(bench.folder / "new/lib/libnccl.so.2")


def test_a_metric_finds_the_change_that_is_faster(bench):
    script = 'echo "step 1: $((1000 + 900 * ${NCCL_PXN_DISABLE:-0} + $(wc -l <runs) % 3)) tokens/s"'
    report = bench.report(script, "--metric", r"(\S+) tokens/s")
    assert report["cure"]["set"] == {"NCCL_PXN_DISABLE": "1"} and "faster" in report["summary"]


def test_wrong_results_are_a_failure_although_the_job_exits_with_0(bench):
    table = "# nThread 1 nGpus 1 minBytes 8\n 1024 256 float sum -1 20.1 0.05 0.09 7 20.1 0.05 0.09 7"
    script = f"""[ "$NCCL_ALGO" = Ring ] || echo '{table}\n# Out of bounds values : 14 FAILED'"""
    report = bench.report(script)
    assert (report["trials"][0]["outcome"], report["cure"]["set"]) == ("wrong", {"NCCL_ALGO": "Ring"})


def test_without_a_cure_it_says_what_was_ruled_out_and_quotes_the_first_error(bench):
    trace = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nKeyError: \\033[2J<b>'
    ran = bench.bisect(f"printf '{trace}\n'; false")
    text = " ".join(ran.out.split())
    assert ran.status == 1 and "TCP instead of RDMA" in text and "KeyError" in text and "\x1b" not in ran.out
    assert "<b>" not in (bench.folder / "logs/summary.md").read_text().split("## ")[1].split("The job, run")[0]


def test_an_error_in_an_unknown_form_is_quoted_too(bench):
    report = bench.report("echo loading; echo 'trainer: cannot open shard 7'; echo bye; false", "--max-runs", "2")
    assert report["first_error"] == "run-001.log:2: trainer: cannot open shard 7"


def test_it_warns_when_a_variable_did_not_reach_a_host(bench):
    echoed = "gpu-01:7:7 [0] NCCL INFO NCCL_P2P_DISABLE set by environment to $NCCL_P2P_DISABLE"
    script = f"""echo "{echoed}\n{STARTED.format("gpu-01")}\n{STARTED.format("gpu-02")}"; false"""
    assert "NCCL_P2P_DISABLE=1 did not arrive on gpu-02:" in bench.report(script, "--max-runs", "3")["summary"]


def test_a_resumed_search_repeats_no_run(bench):
    stopped = bench.report(NEEDS_P2P_OFF, "--max-runs", "6")
    assert (stopped["result"], stopped["cure"], stopped["complete"], bench.runs) == ("no-cure", None, False, 6)
    bench.monkeypatch.chdir("/")
    resumed = json.loads(bench.run("--resume", bench.folder / "logs", "--format", "json").out)
    assert (resumed["result"], resumed["trials"][:6]) == ("cured", stopped["trials"])
    assert len(resumed["trials"]) == bench.runs


def test_a_dry_run_runs_nothing_and_writes_nothing(bench, monkeypatch):
    monkeypatch.setenv("NCCL_IB_GID_INDEX", "3")
    assert_golden("bisect-plan.txt", bench.bisect("true {hosts}", "--dry-run", "--hosts", "gpu-[1-8]").out)
    assert os.listdir(bench.folder) == ["host"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--hosts", "a,b,c", "--", "true"], "must contain {hosts}"),
        (["--", "true", "{hosts}"], "name the hosts with --hosts"),
        (["--metric", "(", "--", "true"], "not a regular expression"),
        (["--metric", "speed", "--", "true"], "finds no number"),
        (["--library", "nowhere", "--", "true"], "neither a file nor a folder"),
        (["--resume", "nowhere"], "cannot resume"),
        (["--logs", ".", "--", "true"], "is not empty"),
        (["--", "no-such-program"], "cannot run no-such-program"),
    ],
)
def test_bad_input_is_named(bench, arguments, words):
    ran = bench.run(*arguments)
    assert ran.status == 3 and words in ran.err


STUBBORN = """setsid sh -c 'trap "" TERM; sleep 600 & echo $$ $! >pids; wait' & sleep 600"""


def have_ended(folder):
    pids = map(int, (folder / "pids").read_text().split())
    return not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids)


def test_a_timeout_ends_detached_processes_and_no_others(bench, monkeypatch):
    monkeypatch.setattr(supervisor, "_SECONDS_TO_END", 1)
    with subprocess.Popen(["sleep", "600"]) as bystander:
        report = bench.report(STUBBORN, "--timeout", "2", "--max-runs", "1")
        is_alive = bystander.poll() is None
        bystander.kill()
    assert report["trials"][0]["outcome"] == "timeout" and have_ended(bench.folder) and is_alive


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_bisect(tmp_path, number):
    script = STUBBORN.replace('trap "" TERM; ', "")
    argv = [sys.executable, "-m", "hostcheck", "bisect", "--", "sh", "-c", script]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as bisect:
        wait_for(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        os.killpg(bisect.pid, number)
        printed = bisect.communicate()[0]
    wait_for(lambda: have_ended(tmp_path))
    assert ("--resume" in printed, bisect.returncode) == ((True, 130) if number == signal.SIGINT else (False, -9))
