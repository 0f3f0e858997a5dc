"""The GPU driver's lines in the kernel log, as `dmesg` prints them.

[  812.000001] NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus.
"""

import re
from typing import NamedTuple

from hostcheck.collectors.sources.tool import InPaste, Tool

_XID = r"(?i)NVRM: Xid \((?:PCI:)?([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?[^)]*\): ([0-9]{1,4})\b,? ?(.*)"
_KEPT_OF_EACH = 20


class Xid(NamedTuple):
    code: int
    card: str  # the PCI address without its function: "0000:9b:00"
    uptime: float | None = None  # None where the log gives calendar times
    detail: str = ""

    def __str__(self) -> str:
        when = "" if self.uptime is None else f" at {self.uptime:.0f} s after boot"
        return f"Xid {self.code}{when}: {self.detail}".removesuffix(": ")


def xid_lines(log: str) -> list[str]:
    """The Xid lines without process names. A flood of one Xid is cut to its last lines, and hides no other."""
    kept: list[str] = []
    counts: dict[object, int] = {}
    for line in reversed(log.splitlines()):
        if "NVRM: Xid" in line and (match := re.search(_XID, line)):
            kind = (*match.group(1, 2, 3), " Fatal " in line)
            counts[kind] = counts.get(kind, 0) + 1
            if counts[kind] <= _KEPT_OF_EACH:
                kept.append(re.sub(r"\bname=.*?(, |$)", "", line))
    return kept[::-1]


def parse_xids(log: str) -> tuple[Xid, ...]:
    xids = []
    for line in xid_lines(log):
        if match := re.search(_XID, line):
            stamp = re.search(r"\[ *([0-9]{1,12}\.[0-9]+)\]", line[: match.start()])
            card = f"{int(match[1], 16):04x}:{match[2].lower()}"
            detail = re.sub(r"^pid=[^,]*,? ?", "", match[4]).strip(", ")[:200]
            xids.append(Xid(int(match[3]), card, float(stamp[1]) if stamp else None, detail))
    return tuple(xids)


DMESG = Tool(
    "dmesg",
    parse_xids,
    mark=r"(?:<\d>)?\[ *\d{1,8}\.\d{6}\] |.{0,120}?\bNVRM: ",
    paste=InPaste(adds_up=True),
    keep=lambda log: "".join(f"{line}\n" for line in xid_lines(log)),
    names={"host": r"(?m)^\w{3} +\d+ [\d:]{8} (\S+) kernel:"},
    is_prose=True,
    sos=("kernel/dmesg",),
    is_log=True,
)
