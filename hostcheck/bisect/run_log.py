"""Reads the log of one run: its score, whether its results were wrong, and whether the change reached NCCL."""

import math
import os
import re
import statistics
from collections.abc import Iterator, Sequence

from hostcheck.bisect.options import JobChange, Option
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Line, Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.collectors.names import fold
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.logs.failure import first_error
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob

_LONGEST_LINE, _LONGEST_QUOTE = 1 << 16, 300
_SOUNDS_LIKE_AN_ERROR = re.compile(r"error\b|\b(?:fatal|failed|panic|abort|cannot|denied)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:[eE][-+]?\d+)?")
_LOGGED_AS = {"NCCL_P2P_DISABLE": "NCCL_P2P_LEVEL"}  # by older releases


def read_log(path: str) -> Log:
    """Read a run's output as `nccl --log` does."""
    log = Log()
    with open(path, "rb") as stream:
        try:
            for _ in read_into(log, stream, path):
                pass
        except InputError as error:  # The output only looks compressed.
            log.unread[path] = str(error)
    return log


def metric_in(path: str, pattern: str) -> float | None:
    """Return the median of the numbers that the pattern finds: in its first group, or else in its whole match."""
    wanted, values = re.compile(pattern), []
    for line in _lines_of(path):
        for match in wanted.finditer(line):
            numbers = _NUMBER.findall(match[1 if wanted.groups else 0] or "")
            if numbers and math.isfinite(value := float(numbers[-1].replace(",", ""))):
                values.append(value)
    return statistics.median(values) if values else None


def first_error_in(path: str, log: Log) -> str:
    """Return the first error of a failed run. In unknown output, that is the first line that sounds like one."""
    if found := first_error(log):
        return str(found._replace(file=os.path.basename(path)))
    for number, text in enumerate(_lines_of(path), 1):
        if _SOUNDS_LIKE_AN_ERROR.search(text) and " NCCL INFO " not in text:
            return str(Line(os.path.basename(path), number, text.strip()[:_LONGEST_QUOTE]))
    return ""


def bandwidth_in(log: Log) -> float | None:
    """Return the peak bus bandwidth of nccl-tests, if the log is theirs."""
    return max((run.peak.bus_bandwidth for run in log.runs if run.peak), default=None)


def undelivered(log: Log, options: Sequence[Option], change: JobChange) -> str:
    """Return a warning if the log shows that a host's NCCL did not get the change, and otherwise ""."""
    hosts = [host for host in Views(log)[LoggedJob].hosts if _has_started(host)]
    for name in change.unset:
        if still := [host.name for host in hosts if host.setting(name)]:
            return f"{name} is still set on {fold(still)}: the command or an nccl.conf sets it"
    for name in (name for option in options if option.is_logged for name, _ in option.variables):
        if missed := [host.name for host in hosts if not _has_setting(host, name, change.set[name])]:
            return f"{name}={change.set[name]} did not arrive on {fold(missed)}: put {{env}} before the job's program"
    return ""


def _lines_of(path: str) -> Iterator[str]:
    with open(path, errors="replace", newline="\n") as stream:
        while line := stream.readline(_LONGEST_LINE):
            yield line


def _has_started(host: LoggedHost) -> bool:
    return any(start_up.is_finished for start_up in host.start_ups.values())


def _has_setting(host: LoggedHost, name: str, value: str) -> bool:
    if found := host.setting(name):
        return found[0].lower() == value.lower()
    return name in _LOGGED_AS and host.setting(_LOGGED_AS[name]) is not None
