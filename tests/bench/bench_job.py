"""`job` behind a stand-in ssh that replays the hosts' answers, each of which has eight ranks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hostcheck.probe.protocol import MARK
from tests.bench.bench_compare import LOAD
from tests.bench.ratios import Command, Rounds, Row, compile_source
from tests.builder import gpu_server
from tests.fleets import report_of
from tests.sampled_jobs import document_of, samples_of, waiting_in

ANSWER = Row("job, 64 hosts and a 10 s sample, wall time", 15, 12, " s")
TIME = Row("job --from, 1,000 hosts", None, 10.5)
MEMORY = Row("its memory", 500, 205, " MiB")
GROWTH = Row("four times the hosts", 4.5, 3.2)
SSH = '#!/bin/sh\nfor host; do [ -f "{0}/$host" ] && break; done\nsleep 10\nprintf "{1}"\nexec cat "{0}/$host"\n'


def write_answers(folder, hosts):
    """Write the answers of a job in which rank 19 is a straggler, and return the hosts' names."""
    samples, report = samples_of(waiting_in(18), {19: waiting_in(0)}, hosts=hosts, each=8), report_of(gpu_server(8))
    for host, sample in samples.items():
        Path(folder, host).write_text(json.dumps(document_of(host, sample, report)) + "\n")
    return list(samples)


def check(printed, hosts):
    report = json.loads(printed)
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
        check(result.read_text(), hosts)
    return seconds


def main():
    compile_source()
    holds, commands = ANSWER.holds(seconds_to_answer(64)), {}
    with tempfile.TemporaryDirectory() as scratch:
        for hosts in (250, 1000):
            (folder := Path(scratch, str(hosts))).mkdir()
            write_answers(folder, hosts)
            commands[hosts] = Command([sys.executable, "-m", "hostcheck", "job", "--from", folder, "--format=json"])
        commands["json.load"] = Command([sys.executable, "-c", LOAD, folder])
        rounds = Rounds(commands, 7)
    for hosts in (250, 1000):
        check(rounds.printed(hosts), hosts)
    held = [rounds.holds(TIME, 1000, "json.load"), MEMORY.holds(rounds.mib(1000)), rounds.holds(GROWTH, 1000, 250)]
    return 0 if holds and all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
