import pytest

from tests.builder import gpu_server
from tests.program.daemon.agents import Watched


@pytest.mark.parametrize(("has_job", "oldest"), [(True, 75), (False, 120)])
def test_the_gpus_are_read_more_often_while_a_job_runs(has_job, oldest):
    server = gpu_server(2)
    if has_job:
        server.add_job()
    watched, ages = Watched(server), []
    for _ in range(8):
        watched.cycle()
        ages.append(watched.series("source_age_seconds")["source=nvidia"])
    assert max(ages) == oldest
