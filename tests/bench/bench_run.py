"""`hostcheck run` against importing typer, and on ten times the devices and 20,000 processes.

python -m tests.bench.bench_run [CAPTURE_FOLDER]
"""

import compileall
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import hostcheck
from tests.builder import gpu_server

ROUNDS = 15
MOST_TIMES_TYPER = 3
MOST_ABOVE_LINEAR = 1.3


def cpu_seconds(command):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    assert status in (0, 1, 2), command
    return used() - before


def best_of(commands, rounds):
    """The least CPU time of each, run in turns so that load on the machine falls on all alike."""
    times = [{name: cpu_seconds(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in commands}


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
        pair = {
            "typer": [sys.executable, "-c", "import typer"],
            "run": run(reference) if reference else commands["usual"],
        }
        start, sizes = best_of(pair, ROUNDS), best_of(commands, 7)
    for name, seconds in (start | sizes).items():
        print(f"{name:18}{seconds * 1000:7.0f} ms")
    rows = [
        ("run against import typer", start["run"] / start["typer"], MOST_TIMES_TYPER),
        ("ten times the devices", sizes["80 GPUs"] / sizes["usual"], 10),
        (
            "the cost of 20,000 processes against that of 5,000",
            (sizes["20,000 processes"] - sizes["usual"]) / (sizes["5,000 processes"] - sizes["usual"]),
            4 * MOST_ABOVE_LINEAR,
        ),
    ]
    for name, ratio, most in rows:
        print(f"{name}: {ratio:.2f}x, at most {most:g}x{'' if ratio <= most else '  MISSED'}")
    return any(ratio > most for _, ratio, most in rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
