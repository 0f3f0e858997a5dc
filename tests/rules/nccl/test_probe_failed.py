import pytest

from hostcheck.commands.probe_hosts import judge_probe
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.probed import NcclRun, RankEnd
from tests.golden import assert_messages

RULE = "nccl-probe-failed"
LOG = "{0}:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n"


def judged(first="ok", second="ok", busbw=360.0, size=1 << 30, can_fill_rails=True, **fields):
    ranks = (
        RankEnd("gpu-01", 0, first, has_started=True, bytes=size, busbw=busbw),
        RankEnd("gpu-02", 1, second, bytes=size, busbw=busbw, **fields),
    )
    run = NcclRun(ranks, "libnccl.so.2", 400.0, can_fill_rails)
    logs = {rank.host: LOG.format(rank.host) for rank in ranks}
    return judge_probe(list(logs), None, run, logs, {}, Policy())


def test_a_fast_and_right_all_reduce_is_quiet():
    report = judged()
    assert (report.outcome.findings, report.transport, report.gpudirect) == ((), "rdma", True)


def test_the_rank_that_failed_is_named_and_not_the_one_that_waits():
    (finding,) = judged("hung", "failed").outcome.findings
    assert (finding.rule, finding.subjects) == (RULE, ("gpu-02",))


@pytest.mark.parametrize(
    ("run", "rules"),
    [({}, ["nccl-bandwidth-low"]), ({"size": 64 << 20}, ["nccl-bandwidth-low"]), ({"can_fill_rails": False}, [])],
)
def test_a_slow_all_reduce_is_an_alarm_only_where_the_gpus_could_fill_the_rails(run, rules):
    assert [finding.rule for finding in judged(busbw=1.0, **run).outcome.findings] == rules


def test_messages():
    assert_messages(
        RULE,
        wrong=judged("ok", "wrong").outcome,
        failed=judged("hung", "failed", why="ncclCommInitRank failed: unhandled system error").outcome,
        hung=judged("hung", "hung").outcome,
    )
