"""What `make` builds into dist/, once for all the tests that need it."""

import fcntl
import subprocess
from pathlib import Path

from tests.places import CHECKOUT


def run(*argv, **settings):
    ran = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **settings)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def built(target):
    """The files of `make bundle`, `make image` or `make packages`."""
    (CHECKOUT / "dist").mkdir(exist_ok=True)
    with open(CHECKOUT / "dist/.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("make", "--directory", CHECKOUT, target)
        return [Path(line) for line in (CHECKOUT / f"dist/.{target}").read_text().splitlines()]


def package(suffix):
    return next(path for path in built("packages") if path.suffix == suffix)
