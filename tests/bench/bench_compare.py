"""`compare` on 12,500 reports: at most 5 times `json.load`, in at most 1 GiB, and growing linearly."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fleets import large_fleet

SIZES, ROUNDS = (3_125, 12_500), 3
MOST_RATIO, MOST_MIB, MOST_GROWTH = 5, 1024, 1.25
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
    per_host, missed = [], False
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
        print(f"{size} reports: {seconds:.2f} s, {seconds / floor:.2f} x json.load ({floor:.2f} s), {mib:.0f} MiB")
        per_host.append(seconds / size)
        missed = seconds > MOST_RATIO * floor or mib > MOST_MIB
    print(f"time per host at {SIZES[1]} is {per_host[1] / per_host[0]:.2f} x that at {SIZES[0]}")
    sys.exit(missed or per_host[1] > MOST_GROWTH * per_host[0])


if __name__ == "__main__":
    main()
