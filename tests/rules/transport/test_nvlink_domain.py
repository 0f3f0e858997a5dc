import json

import pytest

from hostcheck.job.answers import read_answer
from hostcheck.job.judging import Gathered, judge_job
from hostcheck.rules.policy import Policy
from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.results import as_json
from tests.transfer_hosts import MOONCAKE, NIXL, in_a_rack, serving

RULE = "nvlink-domain-unavailable"


def tray(name="tray-01", hosts=2, env=None, **rack):
    server = gpu_server(2, hostname=name)
    server.add_job(hosts=hosts, env={"SLURM_JOB_ID": 4711, **(env or {})})
    return in_a_rack(server, **rack)


def test_messages():
    assert_messages(RULE, channel=check(tray(has_channel=False)), daemon=check(tray(has_daemon=False)))


@pytest.mark.parametrize(
    "options",
    [{}, {"hosts": 1, "has_channel": False}, {"uuid": "00000000-0000-0000-0000-000000000000", "has_channel": False}],
)
def test_healthy_trays(options):
    assert not check(tray(**options)).alarms


def test_an_idle_tray_needs_neither_channel_nor_daemon():
    assert not check(in_a_rack(gpu_server(2), has_channel=False, has_daemon=False)).alarms


def test_a_setting_that_switches_it_off_is_a_slow_setting():
    assert check(tray(env={"NCCL_CUMEM_ENABLE": 0}, has_channel=False)).alarms == {"nccl-slow-setting"}
    assert check(in_a_rack(serving(NIXL, {"UCX_CUDA_IPC_ENABLE_MNNVL": "n"}))).alarms == {"nccl-slow-setting"}
    assert not check(tray(hosts=1, env={"NCCL_CUMEM_ENABLE": 0})).alarms


@pytest.mark.parametrize(
    ("last", "blamed"),
    [({"clique": 8}, ["tray-3"]), ({"clique": 8, "uuid": "2-2"}, []), ({"has_channel": False}, ["tray-3"])],
)
def test_a_job_finds_the_tray_that_differs_within_its_rack(last, blamed):
    trays = [tray("tray-1"), tray("tray-2"), tray("tray-3", **last)]
    answers = {each.hostname: read_answer(json.loads(json.dumps(as_json(check(each)))), "") for each in trays}
    causes = judge_job(Gathered(["slurm:4711"], answers), Policy()).causes
    assert [cause.host for cause in causes if cause.rule == RULE] == blamed


def test_a_library_that_is_told_to_use_nvlink_needs_the_channel_too():
    variables = {"MC_FORCE_MNNVL": 1}
    assert check(in_a_rack(serving(MOONCAKE, variables), has_channel=False)).alarms == {RULE}
    assert not check(in_a_rack(serving(MOONCAKE, variables))).alarms
