"""Parses what launchers and container runtimes put before each line of a process's output."""

import itertools
import re
from typing import Any

from hostcheck.collectors.job_log.log import Writer

_LABEL = re.compile(
    r"""\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)[ ](?:std(?:out|err)[ ][FP][ ]?)?  # Kubernetes
    | \[rank(?P<rank>\d{1,7})\]:(?:[ ](?![ ](?:[ ]{2})?\S)|$|(?=\[[EFWI]))    # PyTorch, with one more space
    | \[[A-Za-z_]{1,30}(?P<local_rank>\d{1,4})\]:                             # torchrun --tee
    | \[(?:[\w@.-]{1,80},)(?P<task>\d{1,7})\][ ]?<std(?:out|err)>:            # mpirun --tag-output
    | [ ]*(?P<task_>\d{1,7}):(?:[ ]|$)                                        # srun --label
    | \((?:[^()]{0,80}?[ ])??(?:rank=(?P<rank_>\d{1,7})[ ])?pid=(?P<pid>\d{1,9})[^()]{0,60}\)[ ]  # Ray and vLLM
    | \[pod/[\w./-]{1,400}\][ ]                                               # kubectl logs --prefix
    | (?P<host>[a-z][\w-]{0,60}\d[\w-]{0,60}(?:\.[a-z0-9-]+)*|\d+(?:\.\d+){3}):(?:[ ]|$)  # pdsh and DeepSpeed
    """,
    re.VERBOSE | re.ASCII,
)
_RANK_AFTER_OTHER_TEXT = re.compile(r"\[rank(\d{1,7})\]:(?: |(?=\[[EFWI]))")
_MOST_LABELS = 6
_CLOCK = re.compile(r"[EFWI](\d\d?)(\d\d) (\d\d):(\d\d):(\d\d)|\d{4}-(\d\d)-(\d\d)[ _T](\d\d):(\d\d):(\d\d)", re.ASCII)
_DAYS_BEFORE_MONTH = (0, *itertools.accumulate((0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30)))


def split_labels(line: str) -> tuple[Writer, str]:
    """Return who wrote a line, as far as its labels show, and the line without them."""
    writer, at = Writer(), 0
    for _ in range(_MOST_LABELS):
        if not (label := _LABEL.match(line, at)):
            break
        at = label.end()
        writer = with_fields(writer, label)
    if "[rank" in line[at:] and (glued := _RANK_AFTER_OTHER_TEXT.search(line, at)):  # as after a progress bar
        return writer._replace(rank=int(glued[1])), line[glued.end() :]
    return writer, line[at:]


def with_fields(writer: Writer, match: re.Match[str]) -> Writer:
    """Return the writer with the fields that the match's named groups hold. A group's name may end in `_`."""
    for group, value in match.groupdict().items():
        name = group.rstrip("_")
        if value and name in Writer._fields:
            field: dict[str, Any] = {name: value if name in ("host", "pid") else int(value)}
            writer = writer._replace(**field)
    return writer


def clock_in(text: str) -> int | None:
    """Return the last time in the text, in seconds into the year."""
    times = _CLOCK.findall(text)
    if not times:
        return None
    month, day, hours, minutes, seconds = map(int, filter(None, times[-1]))
    return (((_DAYS_BEFORE_MONTH[month] + day) * 24 + hours) * 60 + minutes) * 60 + seconds if month <= 12 else None
