"""The fuzz target for a job's logs."""

import io

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Cause, Known
from hostcheck.collectors.job_log import reader
from hostcheck.collectors.job_log.endings import ENDINGS
from hostcheck.collectors.job_log.log import Log
from hostcheck.outputs.commands.nccl_log import render_json, render_text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.reference_host import ReferenceHost
from hostcheck.rules.views.logs.logged import LoggedJob
from tests import nccl_logs as logs


def job_log(data):
    """Through the readers, the rules and the outputs."""
    log = Log()
    try:
        list(reader.read_into(log, io.BytesIO(data), "job_0.log"))
    except InputError:
        return
    judge_log(log)


def judge_log(log):
    views = Views(Policy(), log, ReferenceHost(Known((400.0,) * 8, "gpu-01"), 8))
    outcome = evaluate(rules_of("nccl --log"), "nccl --log", views)
    assert not [gap for check in outcome.checks for gap in check.unchecked if gap.why == Cause.BUG.value]
    assert render_json(views[LoggedJob], outcome, log)
    assert render_text(views[LoggedJob], outcome, log, Screen()).replace("\n", "").isprintable()


_RETRIES = "NET/IB: Got completion from peer 192.0.2.10<1> with status=12 opcode=0"
_LOST = "RuntimeError: Timed out waiting 30000ms for recv operation to complete"
_CHAINED = "[rank1]: During handling of the above exception, another exception occurred:"
_QUEUE_PAIR = "Call to ibv_modify_qp failed with 110, on dev a:1, local GID ::ffff:192.0.2.1, remote GID fe80::1"
LOG_SEEDS = [
    logs.text_of(*groups).encode()
    for groups in (
        [logs.rank_lines("a"), logs.rank_lines("b", rank=8, nics=logs.NICS[1:]), [logs.warn("c", _RETRIES)]],
        [logs.crashed(3), logs.waiting([0, 1]), logs.signalled(2, 6, 6), logs.torchrun_summary("a", {3: 1, 0: -6})],
        [[f"{task}: {ending.sample}" for task, ending in enumerate(ENDINGS)]],
        [logs.crashed(1, _LOST), [_CHAINED], logs.crashed(1), logs.torchrun_summary("a", {0: -9, 1: 1})],
        [[logs.warn("a", _QUEUE_PAIR), "RuntimeError: NCCL error: internal error", "Last error:", "No vNic"]],
        [logs.waiting([1, 2], release="2.3"), ["3/3 attempts left; will restart worker group"], logs.timed_out(0, 9)],
        [
            logs.benchmark("ab", 48, gpus=1),
            logs.benchmark("ac", 9, gpus=1, wrong=1),
            logs.benchmark("bc", gpus=1, year=2022),
        ],
    )
]
