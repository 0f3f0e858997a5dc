"""perftest's `ib_write_bw`: what this build can do, and what its output means."""

import re
import shutil
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.probe.children import Child

PROGRAM = "ib_write_bw"
_HELP_SECONDS = 20
# Bytes, iterations, peak, average, message rate. The heading proves the unit.
_RESULT = re.compile(
    r"BW average\[Gb/sec\].*\n(?:.*\n)*? *(\d{1,9})[ \t]+(\d{1,18})[ \t]+[\d.]+[ \t]+(\d{1,9}\.\d+)[ \t]+\d"
)
_NO_WAY = re.compile(r"Failed status(?: 12:|.*\(12\))|Failed to modify QP.* to RTR")
_COMPLAINT = re.compile(
    r"fail|couldn't|unable|error|cannot|can't|invalid|not (?:found|supp)|unrecog|unsupp", re.IGNORECASE
)


class Perftest(NamedTuple):
    path: str
    options: frozenset[str]  # those that its help names; GPU options are there only if it was built with them

    @property
    def can_bind(self) -> bool:
        """True if perftest has --bind_source_ip. Before 23.07, another option of the same name hid it."""
        return "--bind_source_ip" in self.options


def find_perftest() -> Perftest:
    if not (path := shutil.which(PROGRAM)):
        raise InputError(f"probe needs {PROGRAM}. Install it with `apt install perftest` or `dnf install perftest`")
    with Child([path, "--help"]) as child:
        child.wait(_HELP_SECONDS)
        printed = child.output()
    if "--report_gbits" not in printed:
        raise InputError(f"{path} --help does not show a usable perftest: {complaint(printed)}")
    return Perftest(path, frozenset(re.findall(r"--[\w-]+", printed)))


def bandwidth(output: str, seconds: int) -> float | None:
    """Return the average Gb/s of a run of that length. It is zero only if no message arrived."""
    if not (found := _RESULT.search(output)):
        return None
    # perftest prints 0.00 when a busy CPU spoils the calibration of its clock. Its count of messages still holds.
    counted_seconds = seconds - 2 * (seconds // 4)
    return float(found[3]) or int(found[1]) * int(found[2]) * 8 / counted_seconds / 1e9


def found_no_way(output: str) -> bool:
    """Return whether the peer never acknowledged, or there is no route to its GID."""
    return bool(_NO_WAY.search(output))


def complaint(output: str, or_last_line: bool = True) -> str:
    """Return perftest's first error lines. Later ones only follow from them."""
    lines = [" ".join(line.split()) for line in output.splitlines() if line.strip(" \t-*")]
    found = "; ".join([line for line in lines if _COMPLAINT.search(line)][:2])
    if not found and or_last_line:
        found = lines[-1] if lines else "it printed nothing"
    return found[:300]
