"""`hostcheck run` against an earlier commit, on ten times the devices, and with 20,000 processes."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.ratios import Command, Rounds, Row, compile_source
from tests.builder import gpu_server
from tests.places import CHECKOUT

RELEASE = "40b4cd7"
CAPTURED = Row("run on a capture against the earlier commit", 1.05, 1.05)
LIVE = Row("run on this machine against the earlier commit", 1.05, 1.05)
START = Row("run against import typer", None, 3)
DEVICES = Row("run on ten times the devices", 10, 3.4)
PROCESSES = Row("what 20,000 processes add against what 5,000 add", 4.5, 4.9)  # 16 if it grew with the square
RUN = [sys.executable, "-m", "hostcheck", "run", "--format", "json"]


def run(capture, checkout=CHECKOUT):
    return Command([*RUN, "--from", capture], checkout)


def server(gpus=8, processes=0):
    built = gpu_server(gpus)
    built.add_nic(built.root_port(), model=0x101D, gbps=100)
    for _ in range(2):
        built.add_nic(built.root_port(1), model=0x101F, state="DOWN", address=None)
    for pid in range(1000, 1000 + processes):
        built.files |= {f"/proc/{pid}/comm": "bash\n", f"/proc/{pid}/environ": "HOME=/root\0PATH=/usr/bin\0" * 20}
    return built


def check_out(commit, folder):
    """Unpack a commit. It runs with the same Python and libraries as the working tree."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    compile_source(folder)
    return folder


def against_commit(commit, capture, scratch):
    earlier = check_out(commit, scratch / "earlier")
    captured = Rounds({"now": run(capture), commit: run(capture, earlier)}, 101)
    now = Command(RUN, CHECKOUT, {"HOSTCHECK_STATE_DIR": str(scratch / "state-now")})
    then = Command(RUN, earlier, {"HOSTCHECK_STATE_DIR": str(scratch / "state-earlier")})
    live = Rounds({"now": now, commit: then}, 101)
    return all([captured.holds(CAPTURED, "now", commit), live.holds(LIVE, "now", commit)])


def as_hosts_grow(usual, scratch):
    commands = {"typer": Command([sys.executable, "-c", "import typer"]), "8 GPUs": run(usual)}
    hosts = {"80 GPUs": server(gpus=80), "5,000": server(processes=5000), "20,000": server(processes=20000)}
    for name, built in hosts.items():
        commands[name] = run(built.write(scratch / name))
    rounds = Rounds(commands, 21)
    many, few = (rounds.ratio(name, "8 GPUs") - 1 for name in ("20,000", "5,000"))
    added = f"{many * rounds.seconds('8 GPUs'):.3f} s, {few * rounds.seconds('8 GPUs'):.3f} s"
    held = [rounds.holds(START, "8 GPUs", "typer"), rounds.holds(DEVICES, "80 GPUs", "8 GPUs")]
    return all([*held, PROCESSES.holds(many / few, added)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", nargs="?", type=Path, help="a capture folder to compare the two commits on")
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    options = parser.parse_args()
    compile_source()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        usual = server().write(scratch / "usual")
        holds = against_commit(options.against, options.capture.resolve() if options.capture else usual, scratch)
        holds &= as_hosts_grow(usual, scratch)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
