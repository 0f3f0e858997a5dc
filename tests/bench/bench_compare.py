"""`compare` on 12,500 reports against `json.load`, and against a quarter of the reports."""

import json
import sys
import tempfile
from pathlib import Path

from tests.bench.ratios import Command, Rounds, Row, compile_source
from tests.fleets import large_fleet

SIZES = (3_125, 12_500)
TIME = Row("compare, 12,500 reports", 5, 3.7)
MEMORY = Row("its memory", 1024, 230, " MiB")
GROWTH = Row("four times the reports", 4.5, 4.1)  # 16 if it grew with the square
LOAD = """
import json, os, sys
for entry in os.scandir(sys.argv[1]):
    with open(entry, "rb") as stream:
        json.load(stream)
"""


def main():
    compile_source()
    commands = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size in SIZES:
            (folder := Path(scratch, str(size))).mkdir()
            for report in large_fleet(size):
                Path(folder, f"{report['host']}.json").write_text(json.dumps(report, indent=2))
            commands[size] = Command([sys.executable, "-m", "hostcheck", "compare", folder, "--format", "json"])
        commands["json.load"] = Command([sys.executable, "-c", LOAD, folder])
        rounds = Rounds(commands, 5)
    for size in SIZES:
        named = {host for finding in json.loads(rounds.printed(size))["findings"] for host in finding["subjects"]}
        if named != {f"gpu-{number:05}" for number in range(size) if number % 50 == 7 or number % 500 == 3}:
            sys.exit("compare did not name exactly the faulty hosts")
    few, many = SIZES
    held = [rounds.holds(TIME, many, "json.load"), MEMORY.holds(rounds.mib(many)), rounds.holds(GROWTH, many, few)]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
