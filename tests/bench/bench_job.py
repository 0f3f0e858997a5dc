"""`job` behind a stand-in ssh that replays the hosts' answers, each of which has eight ranks.

With a 10 s sample, 64 hosts answer within 15 s. The samples of 1,000 hosts are judged in under 10 s and 500 MiB, and
that time grows linearly.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hostcheck.probe.protocol import MARK
from tests.bench.bench_compare import measure
from tests.bench.ratios import Row
from tests.builder import gpu_server
from tests.fleets import report_of
from tests.sampled_jobs import document_of, samples_of, waiting_in

GROWTH = Row("four times the hosts", 4.5, 5)
SSH = '#!/bin/sh\nfor host; do [ -f "{0}/$host" ] && break; done\nsleep 10\nprintf "{1}"\nexec cat "{0}/$host"\n'


def write_answers(folder, hosts):
    """Write the answers of a job in which rank 19 is a straggler, and return the hosts' names."""
    samples, report = samples_of(waiting_in(18), {19: waiting_in(0)}, hosts=hosts, each=8), report_of(gpu_server(8))
    for host, sample in samples.items():
        Path(folder, host).write_text(json.dumps(document_of(host, sample, report)) + "\n")
    return list(samples)


def check(result, hosts):
    report = json.loads(result.read_text())
    if len(report["ranks"]) != 8 * hosts or [cause["subjects"] for cause in report["causes"]] != [
        ["slurm:4711", "rank:19"]
    ]:
        sys.exit("job did not see every rank and name the straggler alone")


def seconds_to_answer(hosts):
    with tempfile.TemporaryDirectory() as folder:
        names, ssh, result = write_answers(folder, hosts), Path(folder, "ssh"), Path(folder, ".result")
        ssh.write_text(SSH.format(folder, MARK))
        ssh.chmod(0o755)
        command = [sys.executable, "-m", "hostcheck", "job", "--hosts", ",".join(names), "--format=json", "-o", result]
        began = time.monotonic()
        subprocess.run(command, env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"})
        seconds = time.monotonic() - began
        check(result, hosts)
    return seconds


def cost_of_judging(hosts):
    with tempfile.TemporaryDirectory() as folder:
        write_answers(folder, hosts)
        result = Path(folder, ".result")
        cost = measure("-m", "hostcheck", "job", "--from", folder, "--format=json", "-o", result, status=1)
        check(result, hosts)
    return cost


def main():
    answer = seconds_to_answer(64)
    print(f"64 hosts, 10 s sample: {answer:.1f} s, limit 15 s")
    (fewer, _), (seconds, mib) = cost_of_judging(250), cost_of_judging(1000)
    print(f"judging 1,000 hosts: {seconds:.2f} s and {mib:.0f} MiB, limits 10 s and 500 MiB")
    return 0 if GROWTH.holds(seconds / fewer) and answer <= 15 and seconds < 10 and mib < 500 else 1


if __name__ == "__main__":
    sys.exit(main())
