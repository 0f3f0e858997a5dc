"""Divides a bug report's kernel messages into those of the current boot and those of earlier ones.

The report has the kernel's ring, which a flood may have emptied of the cause, and the driver's lines from
three boots' journals and from syslog's files. Those files run on across boots, and one message may stand in all.
"""

import re
from collections import Counter
from typing import NamedTuple

from hostcheck.collectors.inputs.paste_runs import ToolRun
from hostcheck.collectors.machine.tools.dmesg import DMESG, EARLIER_BOOTS

_LOG_NAME = re.compile(r"\s*(/var/log/\S+|journalctl -b -?\d+):$")
_JOURNAL = "journalctl -b -0"
_SAVED_RING = "/var/log/dmesg"
# Only the kernel's own lines: any user can have other lines logged.
_KERNEL_LINE = re.compile(
    r"(?:(?:\w{3,5}\.? +\d+ |\d{4}-\d\d-\d\dT)(\d\d:\d\d:\d\d)\S* (?:\S+ )?kernel: |(?=\[))"
    r"(?:\[ *(\d{1,12}\.\d+)\] ?)?(?:kernel: )?(.*)"
)
_DRIVER_LOADS = "NVRM: loading NVIDIA"
_CLOCK_SLACK = 1.0  # seconds by which the lines of two CPUs may be out of order


class _Message(NamedTuple):
    line: str
    text: str
    time_of_day: str | None
    uptime: float | None

    @property
    def identities(self) -> set[tuple[object, str]]:
        return {(time, self.text) for time in (self.time_of_day, self.uptime) if time is not None}


def kernel_logs(ring_lines: list[str], search_lines: list[str], is_driver_loaded: bool) -> list[ToolRun]:
    ring = [_message(line) or _Message(line, line, None, None) for line in ring_lines if not line.startswith("dmesg: ")]
    logs = _by_log(search_lines)
    journal = logs.pop(_JOURNAL, [])
    seen_now = _identities(ring + journal)
    # A loaded driver has logged in this boot, so syslog's last boot is this one, unless a whole log denies it.
    is_last_boot_this = is_driver_loaded and not journal and not any(each.uptime == 0 for each in ring[:1])
    current, earlier = ring, list[_Message]()
    for name, messages in logs.items():
        if not name.startswith("journalctl"):
            start = _start_of_last_boot(messages)
            if (is_last_boot_this and name != _SAVED_RING) or _identities(messages[start:]) & seen_now:
                current, messages = _joined(messages[start:], current), messages[:start]
        earlier = _joined(messages, earlier)
    current = _joined(journal, current)
    earlier = [each for each in earlier if not each.identities & seen_now]
    found = ((DMESG, current), (EARLIER_BOOTS, earlier))
    return [ToolRun(tool, [_kept(messages)]) for tool, messages in found if messages]


def _kept(messages: list[_Message]) -> str:
    log = "".join(f"{each.line}\n" for each in messages)
    return DMESG.keep(log) if DMESG.keep else log


def _message(line: str) -> _Message | None:
    if not (match := _KERNEL_LINE.match(line)):
        return None
    return _Message(line, match[3].strip(), match[1], float(match[2]) if match[2] else None)


def _by_log(lines: list[str]) -> dict[str, list[_Message]]:
    logs: dict[str, list[_Message]] = {}
    messages: list[_Message] = []
    for line in lines:
        if name := _LOG_NAME.match(line):
            messages = logs.setdefault(name[1], [])
        elif message := _message(line):
            messages.append(message)
    return logs


def _identities(messages: list[_Message]) -> set[tuple[object, str]]:
    return {identity for message in messages for identity in message.identities}


def _start_of_last_boot(messages: list[_Message]) -> int:
    """Return the index at which the uptime last fell, or the driver was last loaded."""
    start, uptime = 0, 0.0
    for at, message in enumerate(messages):
        if _DRIVER_LOADS in message.text or (message.uptime is not None and message.uptime < uptime - _CLOCK_SLACK):
            start = at
        if message.uptime is not None:
            uptime = message.uptime
    return start


def _joined(longer: list[_Message], known: list[_Message]) -> list[_Message]:
    """Return `known`, preceded by the further messages of another log. Two logs share their ends, not their starts."""
    counts = Counter(message.text for message in known)
    more = []
    for message in reversed(longer):
        counts[message.text] -= 1
        if counts[message.text] < 0:
            more.append(message)
    return more[::-1] + known
