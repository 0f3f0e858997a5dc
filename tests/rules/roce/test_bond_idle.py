import pytest

from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.servers import bond, with_answer, with_job

RULE = "roce-bond-idle"


def after_a_minute(*gbps, mode="802.3ad 4"):
    before = bond(mode)
    after = later(before)
    for number, rate in enumerate(gbps):
        with_answer(before, f"ethtool_statistics_rail{number}", tx_prio3_bytes=0)
        with_answer(after, f"ethtool_statistics_rail{number}", tx_prio3_bytes=rate * 60 * 10**9 // 8)
    return check(after, since=before)


def kinds(result):
    return [finding.kind for finding in result.findings if finding.rule == RULE]


@pytest.mark.parametrize(("gbps", "expected"), [((380, 0), [""]), ((200, 180), []), ((1, 0), ["one-queue-pair"])])
def test_under_load_the_counters_decide(gbps, expected):
    assert kinds(after_a_minute(*gbps)) == expected


def test_a_standby_member_is_meant_to_be_idle():
    assert after_a_minute(380, 0, mode="active-backup 1").results[RULE] == "not-applicable"


@pytest.mark.parametrize(("env", "expected"), [({}, ["one-queue-pair"]), ({"NCCL_IB_QPS_PER_CONNECTION": 4}, [])])
def test_a_running_jobs_setting_counts(env, expected):
    assert kinds(check(with_job(bond(), env=env))) == expected


def test_the_messages():
    assert_messages(RULE, measured=after_a_minute(380, 0), predicted=check(bond()))
