"""`hostcheck nccl --log` names the planted rank from the real NCCL's RAS reports, in text and in JSON."""

import signal
import sys
import time

from tests.builder import gpu_server
from tests.nccl.hosts import alarms

ASK = """import socket, sys
with socket.create_connection(("localhost", 28028), 40) as ras:
    ras.sendall(f"TIMEOUT 2\\nSET FORMAT {sys.argv[1]}\\nSTATUS\\n".encode())
    print(ras.makefile().read())"""


def suspects(cluster, job, readings=1):
    """Judge the job's log with text reports at its end, and then with JSON ones."""
    found = []
    for form in ("text", "json"):
        text = job.log()
        for reading in range(readings):
            time.sleep(1.1 * reading)
            text += cluster.hosts[0].sh(f"{sys.executable} -S - {form} <<'END'\n{ASK}\nEND")
        (log := cluster.folder / "job.log").write_text(text)
        hung = alarms(cluster.hostcheck("nccl", "--log", log)).get("nccl-job-hung")
        found.append(hung and hung["subjects"])
    return found


def test_a_healthy_job_has_no_suspect_until_a_rank_is_stopped(newest_cluster):
    newest_cluster.add(gpu_server(1), count=3, has_verbs=False)
    job = newest_cluster.start("--mib", "0.25")
    assert job.reaches("done"), job.log()
    assert suspects(newest_cluster, job, readings=2) == [None, None]
    job.signal(2, signal.SIGSTOP)
    assert suspects(newest_cluster, job) == [["rank:2", "gpu-03"]] * 2


def test_a_rank_that_skips_a_collective_is_named_by_two_readings(newest_cluster):
    newest_cluster.add(gpu_server(1), count=3, has_verbs=False)
    job = newest_cluster.start("--mib", "0.25", "--count", "3", arguments_of={1: ("--count", "2")})
    assert job.reaches("done", 1), job.log()
    time.sleep(2)
    assert suspects(newest_cluster, job) == [None, None]
    assert suspects(newest_cluster, job, readings=2) == [["rank:1", "gpu-02"]] * 2
