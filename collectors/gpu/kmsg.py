"""The GPU driver's Xid lines in the kernel's ring buffer."""

import os

from hostcheck.collectors.gpu.tools.dmesg import xid_lines
from hostcheck.collectors.sources.query import Query

DEVICE = "/dev/kmsg"
_RECORD_BYTES = 8192  # a smaller buffer makes the read of a long record fail
_MAX_RECORDS = 1 << 20  # a log that floods never runs dry


def ask() -> list[str]:
    """The lines as dmesg prints them. Raises OSError."""
    lines = []
    descriptor = os.open(DEVICE, os.O_RDONLY | os.O_NONBLOCK)
    try:
        for _ in range(_MAX_RECORDS):
            try:
                record = os.read(descriptor, _RECORD_BYTES)
            except BlockingIOError:
                break
            except BrokenPipeError:  # The record was overwritten; the next read gives the oldest one left.
                continue
            if not record:
                break
            if b"NVRM: Xid" in record:
                lines.append(_as_dmesg(record.decode("utf-8", "replace")))
    finally:
        os.close(descriptor)
    return xid_lines("\n".join(lines))


def _as_dmesg(record: str) -> str:
    """From `priority,sequence,microseconds,flags;message`, which lines of properties may follow."""
    header, _, message = record.partition("\n")[0].partition(";")
    stamp = "".join(header.split(",")[2:3])
    return f"[{int(stamp) / 1e6:.6f}] {message}" if stamp.isdecimal() else message


KMSG = Query("kmsg", ask)
