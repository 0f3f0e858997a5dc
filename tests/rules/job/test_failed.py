import re

import pytest

from hostcheck.collectors.job_log.blocks import BLOCK_SIZE
from hostcheck.collectors.job_log.endings import ENDINGS
from hostcheck.rules.views.logs.failure import first_error
from tests.golden import assert_messages
from tests.nccl_logs import crashed, read_log, started, text_of, torch_line, torchrun_summary, waiting, warn
from tests.rules.results import check_log

RULE = "job-failed"
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [192.0.2.11]:19379"
BAD_SHARD = "OSError: [Errno 5] Input/output error: '/data/shard-0042.tar'"
STEPS = [f"step {number} loss 2.31" for number in range(6)]
RESTART = ["I1201 04:13:20.0 9 api.py:889] [default] Worker group FAILED. 3/3 attempts left; will restart worker group"]
ECC = "[PG 0 Rank 9] Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error"
STOP = "slurmstepd: error: *** JOB 7 ON gpu-01 CANCELLED AT 2026-03-04T11:22:33{} ***"


def traceback(error, prefix="", function="<module>"):
    lines = ("Traceback (most recent call last):", f'  File "train.py", line 9, in {function}', "    main()", error)
    return [prefix + line for line in lines]


def alarms(*groups):
    return [(each.rule, *each.subjects) for each in check_log(*groups).findings if each.is_alarm]


CASES = {
    "an_exception": (
        [crashed(0, LOST), torchrun_summary("a", {0: 1}), crashed(9, BAD_SHARD), torchrun_summary("b", {9: 1, 8: -15})],
        ["rank:9", "b"],
    ),
    "a_killed_rank": ([crashed(0, LOST), torchrun_summary("a", {3: -9, 0: 1, 1: -9})], ["rank:3", "a"]),
    "only_victims": ([crashed(0, LOST), crashed(1, LOST), torchrun_summary("a", {0: 1, 1: -15})], []),
    "a_traceback_with_no_label": ([traceback(BAD_SHARD), torchrun_summary("a", {2: 1, 0: -15})], ["rank:2", "a"]),
    "two_tracebacks_with_no_label": (
        [traceback(LOST), traceback(BAD_SHARD), torchrun_summary("a", {0: 1, 2: -15})],
        ["a"],
    ),
    "a_gpu_fault": (
        [started(2), crashed(1, "RuntimeError: CUDA error: launch failure"), [torch_line(9, ECC)]],
        ["rank:9", "gpu-02"],
    ),
    "a_silent_exit": ([crashed(0, LOST), ["error: no licence"], torchrun_summary("a", {0: 1, 1: 3})], ["rank:1", "a"]),
    "a_segfault_under_srun": (
        [
            [
                "srun: error: b: task 5: Segmentation fault (core dumped)",
                STOP.format(""),
                "srun: error: a: tasks 0-3: Killed",
            ]
        ],
        ["rank:5", "b"],
    ),
    "the_oom_killer": (
        [
            crashed(0, LOST),
            ["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "srun: error: b: task 5: Out Of Memory"],
        ],
        ["rank:5", "b"],
    ),
    "a_timeout_of_storage": ([crashed(0, LOST), crashed(1, "TimeoutError: Connection timed out: '/data'")], ["rank:1"]),
    "a_signal_in_a_process_of_nccls": (
        [started(2), ["[gpu-02:4101 :0:4101] Caught signal 11 (Segmentation fault)"]],
        ["rank:9", "gpu-02"],
    ),
    "a_signal_under_mpirun": (
        [["mpirun noticed that process rank 3 with PID 0 on node b exited on signal 7 (Bus error)."]],
        ["rank:3", "b"],
    ),
    "a_chain_of_exceptions": (
        [
            traceback("KeyError: 'llama9'", function="load"),
            ["", "During handling of the above exception, another exception occurred:", ""],
            traceback("ValueError: unknown model"),
        ],
        [],
    ),
    "a_time_limit": ([STEPS, [STOP.format(" DUE TO TIME LIMIT")], crashed(1, LOST), crashed(2, BAD_SHARD)], []),
    "no_rendezvous": (
        [["[E socket.cpp:793] [c10d] The client socket has timed out while trying to connect to (a, 29500)."]],
        [],
    ),
    "a_crash_that_nccls_peers_notice": (
        [started(2), crashed(9), [warn("gpu-01", "NET/IB: Got completion from peer 192.0.2.7<1> with status=12")]],
        ["rank:9", "gpu-02"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_one_finding_names_the_cause_and_no_victim(name):
    groups, subjects = CASES[name]
    assert alarms(*groups) == [(RULE, *subjects)]


def test_the_messages():
    cases = {name: check_log(*groups) for name, (groups, _) in CASES.items()}
    assert_messages(RULE, **cases, a_restart_that_went_well=check_log(crashed(3), RESTART))


@pytest.mark.parametrize("ending", ENDINGS, ids=lambda ending: ending.sample[:40])
def test_every_ending_is_a_failure(ending):
    assert re.search(ending.pattern, ending.sample) and [rule for rule, *_ in alarms([ending.sample])] == [RULE]


@pytest.mark.parametrize(
    "lines",
    [
        [*traceback("ImportError: no wandb"), *STEPS[:1]],
        [*traceback("ImportError: no wandb"), *started(1)],
        traceback("ImportError: no triton", "WARNING 03-04 11:22:33 [ops.py:18] "),
        ["Exception ignored in: <function Loader.__del__ at 0x7f>", *traceback("OSError: closed", function="__del__")],
        ["Exception in thread Thread-3:", *traceback("OSError: no upload", function="_bootstrap_inner")],
        ["run.sh: line 4:  77 Segmentation fault  (core dumped) nvtop", *STEPS],
        [*STEPS, "MeanSquaredError: 0.3", "Training completed"],
        ["UserWarning: CUDA initialization: CUDA error: unknown error"],
        [*STEPS, STOP.format("")],
        [*crashed(3), torchrun_summary("a", {3: 1})[0], *STEPS],
    ],
    ids=lambda lines: lines[0][:40],
)
def test_an_error_that_the_job_survived_or_a_cancellation_is_no_alarm(lines):
    assert alarms(started(1), lines) == []


@pytest.mark.parametrize("padding", [BLOCK_SIZE - 100, BLOCK_SIZE - 40, 2 * BLOCK_SIZE])
def test_a_traceback_is_followed_across_blocks(padding):
    filler = ["step 1 loss 2.31".ljust(99)] * (padding // 100) + ["x" * (padding % 100)]
    line = first_error(read_log(text_of(filler, traceback(BAD_SHARD))))
    assert (line.number, line.text) == (len(filler) + 4, BAD_SHARD)


def test_a_timeout_or_an_error_of_nccls_keeps_its_own_rule():
    assert alarms(crashed(3), waiting([0, 1, 2])) == [("nccl-job-hung", "rank:3")]
    fatal = [warn("a", "Bootstrap : no socket interface found")]
    groups = fatal, traceback("RuntimeError: the engine did not start"), torchrun_summary("a", {0: 1})
    assert alarms(*groups) == [("nccl-init-failure", "a")]
    assert "no socket interface" in first_error(read_log(text_of(*groups))).text


def test_pytorchs_last_error_is_nccls_own_warning():
    lines = ["RuntimeError: NCCL error in: NCCLUtils.cpp:77, invalid usage", "Last error:", "NET/IB : No vNic 4"]
    (finding,) = check_log([f"7: {line}" for line in lines]).findings
    assert "No vNic 4" in finding.evidence[-1] and "NCCL_DEBUG" not in finding.fix


def test_a_healthy_log_has_no_first_error():
    assert first_error(read_log(text_of(started(2), STEPS))) is None
