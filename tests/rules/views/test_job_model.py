"""A live host, its report and a log give the same records of a job."""

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.fleet.stored_report import host_report
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fleet.hosts import Fleet
from hostcheck.rules.views.fleet.shared_jobs import SharedJobs
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.job.model import Rank
from hostcheck.rules.views.logs.logged import LoggedJob
from hostcheck.rules.views.logs.placement import logged_launch
from tests.builder import gpu_server
from tests.checking import check
from tests.job_hosts import add_rank
from tests.nccl_logs import read_log, started, text_of, waiting
from tests.rules.results import as_json

LAUNCH = {"SLURM_JOB_ID": 7, "MASTER_ADDR": "gpu-01", "MASTER_PORT": 29500, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}


def checked_host(first_rank):
    server = gpu_server(2)
    for local in range(2):
        variables = LAUNCH | {"RANK": first_rank + local, "LOCAL_RANK": local}
        add_rank(server, 4000 + local, variables, opens=[f"/dev/nvidia{local}"])
    return check(server)


def stored(result, name):
    return host_report(as_json(result) | {"host": name}, f"{name}.json")


def test_a_report_gives_the_job_that_the_live_host_gives():
    result = checked_host(2)
    (live,) = result.report.views[Jobs].all
    assert stored(result, "gpu-02").jobs == [live.as_job("gpu-02")]
    assert live.as_job("gpu-02").ranks == [Rank(2, "gpu-02", 4000, 0), Rank(3, "gpu-02", 4001, 1)]


def test_the_reports_of_two_hosts_join_into_one_launch():
    fleet = Fleet([stored(checked_host(0), "gpu-01"), stored(checked_host(2), "gpu-02")])
    (shared,) = Views(fleet)[SharedJobs].all
    (launch,) = shared.job.launches
    assert (launch.size, launch.hosts_by_rank) == (4, {0: "gpu-01", 1: "gpu-01", 2: "gpu-02", 3: "gpu-02"})


def test_a_log_gives_a_launch_too():
    log = read_log(text_of(started(2), waiting(range(16))))
    launch = logged_launch(log.attempts[0], Views(log)[LoggedJob].hosts)
    assert (launch.size, launch.hosts_by_rank[7], launch.hosts_by_rank[8]) == (16, "gpu-01", "gpu-02")


def test_ranks_that_inherit_the_number_of_one_task_have_no_number():
    task = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 1}
    (job,) = as_json(check(add_rank(add_rank(gpu_server(2), 4000, task), 4100, task)))["jobs"]
    assert [rank["rank"] for rank in job["launches"][0]["ranks"]] == [None, None]


def test_a_rank_that_is_no_number_is_refused():
    report = as_json(checked_host(0))
    report["jobs"][0]["launches"][0]["ranks"][0]["rank"] = "0"
    with pytest.raises(InputError, match="not a number"):
        host_report(report, "gpu-01.json")
