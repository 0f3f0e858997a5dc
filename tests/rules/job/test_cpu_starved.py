import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.servers import with_job
from tests.working_ranks import set_work

RULE = "job-cpu-starved"
PIDS = (5000, 5100)


def job(cpus, ran, queued, **process):
    """Two ranks that are an hour old. `ran` and `queued` are shares of that hour."""
    server = with_job(gpu_server(2), cpus=cpus, env={"SLURM_JOB_ID": 4711}, **process)
    return set_work(server, *PIDS, ran=3600 * ran, queued=3600 * queued)


def with_loaders(server):
    for pid in (5001, 5002, 5003):
        server.add_process(pid, parent=5000, uid=1000)
        set_work(server, pid, ran=1500, queued=1500)
    return server


@pytest.mark.parametrize("cpus, ran, queued", [("7-8", 0.99, 0.01), ("0-15", 0.6, 0.35), ("7", 0.1, 0.02)])
def test_ranks_that_seldom_queue_or_have_cpus_enough_pass(cpus, ran, queued):
    assert check(job(cpus, ran, queued)).results[RULE] == "pass"


def test_data_loaders_count_towards_the_demand():
    assert check(job("7-8", 0.4, 0.3)).results[RULE] == "pass"
    assert check(with_loaders(job("7-8", 0.4, 0.3))).results[RULE] == "fail"


def test_the_last_interval_decides_where_there_is_one():
    cured = job("7", 0.4, 0.6)
    assert check(set_work(later(cured), *PIDS, ran=1470, queued=2161), since=cured).results[RULE] == "pass"
    healthy = job("7", 0.4, 0)
    assert check(set_work(later(healthy), *PIDS, ran=1470, queued=30), since=healthy).results[RULE] == "fail"


def test_the_messages():
    assert_messages(
        RULE,
        one_cpu=check(job("7", 0.45, 0.55)),
        a_crowded_host=check(job("0-15", 0.3, 0.6)),
        a_young_job=check(job("7", 0.001, 0.005, age=20)),
        no_statistics=check(job("7", 0, 0)),
    )
