"""The Slurm prolog answers within 2 s, whatever hangs."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.ratios import Row
from tests.places import CHECKOUT

PROLOG = CHECKOUT / "deploy/slurm/hostcheck-prolog"
# The verdict, the tool that hangs, and the exit status.
CASES = {
    Row("prolog, good verdict", 2, 0.1, " s"): ("good", None, 0),
    Row("prolog, fault", 2, 0.1, " s"): ("fault", None, 1),
    Row("prolog, fault, sinfo hangs", 2, 1.7, " s"): ("fault", "sinfo", 0),
    Row("prolog, fault, scontrol hangs", 2, 1.7, " s"): ("fault", "scontrol", 0),
}


def slowest_answer(folder, state, hanging, status):
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (folder / "verdict").write_text(f"{state} {time.time():.0f} {boot_id}\ngpu-driver-unresponsive: it hangs\n\n")
    (folder / "slurm.env").write_text(f"DRAIN=yes\nPATH={folder}:$PATH\n")
    for tool in ("sinfo", "scontrol", "logger"):
        (folder / tool).write_text("#!/bin/sh\n" + ("sleep 10\n" if tool == hanging else "echo 'idle|none'\n"))
        os.chmod(folder / tool, 0o755)
    variables, times = {"HOSTCHECK_STATE_DIR": folder, "HOSTCHECK_CONFIG_DIR": folder}, []
    for _ in range(3):
        began = time.monotonic()
        assert subprocess.run([PROLOG], env=variables, capture_output=True).returncode == status
        times.append(time.monotonic() - began)
    return max(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        held = [row.holds(slowest_answer(Path(folder), *case)) for row, case in CASES.items()]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
