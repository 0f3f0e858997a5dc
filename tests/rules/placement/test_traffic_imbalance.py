import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.job_hosts import GB, add_rank, carry, hold_queue_pair
from tests.rules.servers import changed, shared_switches, with_job

RULE = "gpu-nic-traffic-imbalance"
SIZES = {"RANK": 0, "WORLD_SIZE": 64, "LOCAL_WORLD_SIZE": 2}


def after_a_minute(server, *gbps):
    after = later(server)
    for nic, rate in zip(after.nics, gbps, strict=False):
        carry(nic, int(rate * 7.5 * GB))
    return check(after, since=server)


def with_ranks(server, job, gpus, nics):
    for gpu, nic in zip(gpus, nics, strict=True):
        add_rank(server, 4000 + gpu, SIZES | {"SLURM_JOB_ID": job}, sent=900, opens=[f"/dev/nvidia{gpu}"])
        hold_queue_pair(server, 4000 + gpu, f"mlx5_{nic}")
    return server


@pytest.mark.parametrize(
    ("gbps", "result"),
    [((380, 0), "fail"), ((380, 18), "fail"), ((380, 20), "pass"), ((41, 0), "fail"), ((40, 0), "pass"), ((), "pass")],
)
def test_a_rail_is_idle_below_a_twentieth_of_a_busy_one(gbps, result):
    assert after_a_minute(with_job(gpu_server(2)), *gbps).results[RULE] == result


def test_a_rail_that_only_receives_is_at_work():
    server = with_job(gpu_server(2))
    after = later(server)
    carry(after.nics[0], 2800 * GB)
    after.nics[1].counters["port_rcv_data"] = 700 * GB
    assert check(after, since=server).results[RULE] == "pass"


def test_the_rails_of_gpus_that_the_job_does_not_use_may_be_idle():
    server = with_ranks(gpu_server(4), 7, [0, 1], [0, 1])
    assert after_a_minute(server, 380, 380).results[RULE] == "pass"
    assert {name for name in after_a_minute(server, 380).subjects(RULE) if "mlx5" in name} == {"mlx5_1"}


def test_an_idle_job_beside_a_busy_one():
    server = with_ranks(with_ranks(gpu_server(4), 7, [0, 1], [0, 1]), 8, [2, 3], [2, 3])
    assert after_a_minute(server, 380, 380).results[RULE] == "pass"


def test_bytes_on_a_shared_rail_are_nobodys():
    server = with_ranks(with_ranks(gpu_server(4), 7, [0, 1], [0, 1]), 8, [2], [0])
    assert not after_a_minute(server, 380).alarms
    storage = hold_queue_pair(with_ranks(gpu_server(2), 7, [0, 1], [0, 1]), 77)
    assert after_a_minute(storage, 380).results[RULE] == "skipped"


@pytest.mark.parametrize(("gpus", "result"), [([0], "pass"), ([0, 1], "fail")])
def test_one_gpu_needs_only_one_of_the_nics_on_its_switch(gpus, result):
    server = with_ranks(shared_switches(), 7, gpus, [1] * len(gpus))
    assert after_a_minute(server, 0, 380).results[RULE] == result


def test_a_rail_that_is_down_or_left_out_is_one_finding():
    server = with_job(gpu_server(2))
    changed(server.nics[1], state="DOWN")
    assert after_a_minute(server, 380).alarms == {"rdma-port-down"}
    narrowed = with_job(gpu_server(2), env={"NCCL_IB_HCA": "=mlx5_0"})
    assert after_a_minute(narrowed, 380).alarms == {"nccl-hca-selection"}


@pytest.mark.parametrize(
    ("job", "result"),
    [({"age": -30}, "skipped"), ({"hosts": 1}, "not-applicable"), ({"uses_rdma": False}, "not-applicable")],
)
def test_bytes_that_cannot_be_the_jobs(job, result):
    assert after_a_minute(with_job(gpu_server(2), **job), 380).results[RULE] == result


def test_unattended_it_takes_two_intervals_in_a_row():
    server, state, results = with_job(gpu_server(2)), None, []
    for second_rail in (0, 0, 2800, 0, 0):
        server = later(server)
        carry(server.nics[0], 2800 * GB)
        carry(server.nics[1], second_rail * GB)
        result = check(server, state=state, track="timer")
        state = result.state
        results.append(result.results[RULE])
    assert results == ["skipped", "skipped", "pass", "skipped", "fail"]


def test_the_messages():
    server = with_job(gpu_server(4), env={"SLURM_JOB_ID": 7, "NCCL_MAX_NCHANNELS": 4})
    assert_messages(RULE, all_on_one_nic=after_a_minute(server, 380, 1), a_first_run=check(server))
