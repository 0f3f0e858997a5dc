"""The GPU drivers' events in the kernel's ring buffer."""

import os
import re

from hostcheck.collectors.machine.tools.dmesg import event_lines
from hostcheck.collectors.sources.query import Query

DEVICE = "/dev/kmsg"
_RECORD_BYTES = 8192  # a smaller buffer makes the read of a long record fail
_KERNEL_PRIORITIES = [b"%d" % level for level in range(8)]
_MAX_RECORDS = 1 << 20  # a log that floods never runs dry


def ask() -> list[str]:
    """Return the GPU drivers' lines as dmesg prints them. Raises OSError."""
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
            if is_of_a_gpu(record):
                lines.append(_as_dmesg(record.decode("utf-8", "replace")))
    finally:
        os.close(descriptor)
    return event_lines("\n".join(lines)).splitlines()


def is_of_a_gpu(record: bytes) -> bool:
    """Return whether a record is an event of NVIDIA's drivers.

    On a live host, counters show PCIe, link and AMD errors, and nvidia-smi shows which GPU needs a reset.
    """
    header, _, message = record.partition(b";")
    if not message.startswith((b"NVRM: ", b"nvidia-nvswitch")) or b"[NV_ERR_RESET_REQUIRED]" in message:
        return False
    # Root may write here to test an alert. What the journal forwards for anyone else carries their pid.
    is_the_kernels = header.partition(b",")[0] in _KERNEL_PRIORITIES
    return is_the_kernels or re.search(rb"\[\d+\]: ", message) is None


def _as_dmesg(record: str) -> str:
    """Convert a record to dmesg's form.

    A record is `priority,sequence,microseconds,flags;message`, and lines of properties may follow.
    """
    header, _, message = record.partition("\n")[0].partition(";")
    message = message.replace("\\x0a", " ")
    stamp = "".join(header.split(",")[2:3])
    return f"[{int(stamp) / 1e6:.6f}] {message}" if stamp.isdecimal() else message


KMSG = Query("kmsg", ask)
