"""`hostcheck run` against importing typer, and on ten times the devices and 20,000 processes.

python -m tests.bench.bench_run [CAPTURE_FOLDER]
"""

import compileall
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import hostcheck
from tests.bench.ratios import Row
from tests.builder import gpu_server

ROUNDS = 21
START = Row("run against import typer", 2.3, 3.2)
DEVICES = Row("ten times the devices", 10, 10)
PROCESSES = Row("the cost of 20,000 processes against that of 5,000", 4.5, 5.2)  # 16 if it grew with the square


def cpu_seconds(command):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    assert status in (0, 1, 2), command
    return used() - before


def in_turns(commands):
    """The CPU times of each round. A machine's speed drifts, so a ratio is taken within a round."""
    return [{name: cpu_seconds(command) for name, command in commands.items()} for _ in range(ROUNDS)]


def run(folder):
    return [str(Path(sys.executable).with_name("hostcheck")), "run", "--from", str(folder), "--format", "json"]


def server(gpus=8, processes=0):
    built = gpu_server(gpus)
    built.add_nic(built.root_port(), model=0x101D, gbps=100)
    for _ in range(2):
        built.add_nic(built.root_port(1), model=0x101F, state="DOWN", address=None)
    for pid in range(1000, 1000 + processes):
        built.files |= {f"/proc/{pid}/comm": "bash\n", f"/proc/{pid}/environ": "HOME=/root\0PATH=/usr/bin\0" * 20}
    return built


def compile_source():
    """As an installation does."""
    for folder in ("", "collectors", "rules"):
        compileall.compile_dir(Path(hostcheck.__file__).parent / folder, quiet=1)


def main(reference=None):
    compile_source()
    with tempfile.TemporaryDirectory() as scratch:
        hosts = {
            "usual": server(),
            "80 GPUs": server(gpus=80),
            "5,000 processes": server(processes=5000),
            "20,000 processes": server(processes=20000),
        }
        commands = {name: run(built.write(Path(scratch, str(n)))) for n, (name, built) in enumerate(hosts.items())}
        commands["typer"] = [sys.executable, "-c", "import typer"]
        commands["run"] = run(reference) if reference else commands["usual"]
        rounds = in_turns(commands)
    for name in commands:
        print(f"{name:18}{median(each[name] for each in rounds) * 1000:7.0f} ms")

    def times(name, other):
        return median(each[name] / each[other] for each in rounds)

    added = (times("20,000 processes", "usual") - 1) / (times("5,000 processes", "usual") - 1)
    held = [START.holds(times("run", "typer")), DEVICES.holds(times("80 GPUs", "usual")), PROCESSES.holds(added)]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
