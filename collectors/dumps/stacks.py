"""Parses `py-spy dump`, as text or with `--json`. Only each process's main thread is kept.

Process 57: /opt/venv/bin/python3 -u train.py
Python v3.11.7 (/opt/python/bin/python3.11)

Thread 57 (idle): "MainThread"
    Event.wait (threading.py:629)
    load_batch (train.py:29)
"""

import re
from collections import deque
from typing import Any

from hostcheck.collectors.dumps.documents import MAX_NAME, is_json, name_of, number_of, read_documents
from hostcheck.collectors.dumps.records import Frame, Stack

MAX_FRAMES = 200
MAX_STACKS = 20_000  # of one file. The latest are kept
_MOST_LABELS = 20_000
_MAIN_THREAD = "MainThread"
_LABEL = re.compile(r"([\w.-]{1,64}): ")  # pdsh and clush put the host there, and srun its task's number
_PROCESS = re.compile(r"\bProcess (\d{1,9}): ")
_THREAD = re.compile(r'\bThread (\w{1,20}) \((active|idle)[\w+]*\)(?:: "(.*)")?')
# A native frame, from `--native`, names no Python file and is left out.
_FRAME = re.compile(rf"(?<!\S)(\S{{1,{MAX_NAME}}}) \(([^()]{{1,{MAX_NAME}}}(?:\.pyx?|>)):(\d{{1,9}})\)\s*$")
_RANK = re.compile(r"(?i)(?<![a-z])(?<!local[ _-])(?<!node[ _-])rank[ _=:-]{0,2}(\d{1,7})(?!\d)")


def parse_stacks(text: str) -> list[Stack]:
    """Return the main thread's stack of each process in the text. Raises ValueError if its JSON is damaged."""
    if is_json(text) and not _THREAD.search(text):
        return [stack for stacks in read_documents(text, _from_json) for stack in stacks]
    reader = StackReader()
    for line in text.splitlines():
        reader.read(line)
    return reader.stacks()


def rank_in(text: str) -> int | None:
    """Return the last global rank that a file's name or a heading gives, as in `rank3.txt` or `== RANK=3 ==`."""
    found = _RANK.findall(text)
    return int(found[-1]) if found else None


def _from_json(threads: Any) -> list[Stack]:
    by_pid: dict[int, Stack] = {}
    for thread in threads:
        pid = number_of(thread["pid"])
        is_main = thread.get("thread_name") == _MAIN_THREAD or thread.get("os_thread_id") == pid
        if is_main or pid not in by_pid:
            frames = tuple(map(_frame_from_json, thread["frames"][:MAX_FRAMES]))
            by_pid[pid] = Stack(pid, frames, bool(thread["active"]))
    return [stack for stack in by_pid.values() if stack.frames]


def _frame_from_json(frame: Any) -> Frame:
    file = frame.get("short_filename") or frame["filename"]
    return Frame(name_of(frame["name"]), name_of(file), number_of(frame["line"]))


class _Process:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.frames: list[Frame] = []
        self.is_listed = self.has_main_thread = False
        self.is_reading = False  # the lines that follow are frames of the thread that is kept


class StackReader:
    """Reads the text form line by line. The dumps of several hosts may be interleaved, if each line has a label."""

    def __init__(self) -> None:
        self._processes: deque[_Process] = deque(maxlen=MAX_STACKS)
        self._frames: dict[Frame, Frame] = {}  # Most ranks have the same frames, so each is stored once.
        self._current: dict[str, _Process] = {}  # by label
        self._previous: dict[str, str] = {}  # by label, the last line that was no part of a dump

    def read(self, line: str, origin: str = "") -> bool:
        """Read one line, and return whether it is part of a dump."""
        label = match[1] if (match := _LABEL.match(line)) else ""
        for table in (self._frames, self._current, self._previous):
            if len(table) > _MOST_LABELS:
                table.clear()
        process = self._current.get(label)
        if header := _PROCESS.search(line):
            heading = f"{self._previous.pop(label, '')} {line[: header.start()]}"
            self._begin(label, int(header[1]), rank_in(heading), origin)
        elif thread := _THREAD.search(line):
            self._begin_thread(label, thread, origin)
        elif process and (frame := _FRAME.search(line)):
            if process.is_reading and len(process.frames) < MAX_FRAMES:
                found = Frame(frame[1], frame[2], int(frame[3]))
                process.frames.append(self._frames.setdefault(found, found))
        else:
            if line.strip():
                self._previous[label] = line
            return False
        return True

    def stacks(self) -> list[Stack]:
        """Return the stacks that have been read."""
        return [process.stack._replace(frames=tuple(process.frames)) for process in self._processes if process.frames]

    def _begin(self, label: str, pid: int | None, rank: int | None, origin: str) -> _Process:
        host = label if label and not label.isdecimal() and rank_in(label) is None else None
        process = self._current[label] = _Process(Stack(pid, (), False, rank, host, origin))
        return process

    def _begin_thread(self, label: str, thread: re.Match[str], origin: str) -> None:
        process = self._current.get(label)
        is_main = thread[3] == _MAIN_THREAD or (process is not None and thread[1] == str(process.stack.pid))
        if process is None or (is_main and process.has_main_thread):  # People often paste only the threads.
            pid = int(thread[1]) if is_main and thread[1].isdecimal() else None
            process = self._begin(label, pid, rank_in(self._previous.pop(label, "")), origin)
        if not process.is_listed:  # Other programs print "Process 7: " too, but no thread after it.
            self._processes.append(process)
            process.is_listed = True
        process.is_reading = is_main or not (process.frames or process.has_main_thread)
        if process.is_reading:
            process.frames, process.has_main_thread = [], is_main
            process.stack = process.stack._replace(is_active=thread[2] == "active")
