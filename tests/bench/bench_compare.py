"""`compare` on 12,500 reports: at most 5 times `json.load`, in at most 1 GiB, and growing linearly."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.ratios import Row
from tests.fleets import large_fleet

SIZES, ROUNDS = (3_125, 12_500), 3
MOST_MIB = 1024
GROWTH = Row("four times the reports", 4.5, 5)  # 16 if it grew with the square
LOAD = """
import json, os, sys
for entry in os.scandir(sys.argv[1]):
    with open(entry, "rb") as stream:
        json.load(stream)
"""


def measure(*arguments, status):
    """The least CPU seconds of a few runs, start-up included, and the most MiB."""
    usages = []
    for _ in range(ROUNDS):
        child = subprocess.Popen([sys.executable, *map(str, arguments)])
        _, ended, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(ended)
        if child.returncode != status:
            sys.exit(f"{arguments} ended with {child.returncode}")
        usages.append(usage)
    return min(each.ru_utime + each.ru_stime for each in usages), max(each.ru_maxrss for each in usages) / 1024


def main():
    times, holds = [], True
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for report in large_fleet(size):
                Path(folder, f"{report['host']}.json").write_text(json.dumps(report, indent=2))
            result = Path(folder, ".result")
            floor, _ = measure("-c", LOAD, folder, status=0)
            seconds, mib = measure("-m", "hostcheck", "compare", folder, "--format", "json", "-o", result, status=1)
            named = {host for finding in json.loads(result.read_text())["findings"] for host in finding["subjects"]}
        if named != {f"gpu-{number:05}" for number in range(size) if number % 50 == 7 or number % 500 == 3}:
            sys.exit("compare did not name exactly the faulty hosts")
        figures = f"{seconds:.2f} s, json.load {floor:.2f} s, {mib:.0f} MiB"
        holds &= Row(f"{size} reports", 5, 5).holds(seconds / floor, figures) and mib <= MOST_MIB
        times.append(seconds)
    holds &= GROWTH.holds(times[1] / times[0])
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
