"""Gathers what a job's logs say of each process, in one pass and in memory that grows only with the processes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from hostcheck.collectors.job_log.nccl_messages import Note, meaning, message_of, unescaped, wanted

# NCCL's own prefix ends the text before "NCCL", whatever a launcher put in front. Warnings add their place.
_PREFIX = re.compile(r"(?<![\w.-])([\w.-]+):(\d+):\d+ \[-?\d+\] (?:\S+:\d+ (?:\(\S+\) )?)?\Z", re.ASCII)
_LONGEST_PREFIX = 400
_LONGEST_QUOTE = 240
_MOST_NOTES = 500  # of one host: real ones have a few dozen
_MOST_THREADS = 100_000


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text}"


class HostNotes(NamedTuple):
    lines: dict[Note, Line]  # the first of each
    processes: dict[str, set[Note]]  # by pid


class Log:
    """Lines that name no host are kept under their file's name, in `unnamed`."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.hosts: dict[str, HostNotes] = {}
        self.unnamed: dict[str, HostNotes] = {}
        self._threads: dict[bytes, tuple[HostNotes, set[Note]]] = {}

    @property
    def is_empty(self) -> bool:
        return not self.hosts and not self.unnamed

    def read(self, stream: BinaryIO, name: str) -> Iterator[None]:
        """Yields after each block. Raises OSError, or InputError on damaged compression."""
        from hostcheck.collectors.job_log.blocks import read_blocks, strstr  # every command loads this module

        self.files.append(name)
        is_excerpt, blocks = read_blocks(stream, name)
        number = 1
        for block in blocks:
            number = self._search(block, name, number, every_line=is_excerpt, has_any=bool(strstr(block, b"NCCL ")))
            yield
        self._rejoin_torn_names()

    def _search(self, block: bytes, file: str, number: int, every_line: bool, has_any: bool) -> int:
        """Takes the number of the block's first line, and gives that of the next block's."""
        counted, threads = 0, self._threads
        for match in wanted(every_line).finditer(block) if has_any else ():
            at = match.start()
            words = block[at - 100 if at > 100 else 0 : at].rsplit(None, 2)
            thread = words[-2] if len(words) > 1 else b""
            host, process = threads.get(thread) or self._writer(block, at, thread, file)
            note = meaning(match[match.lastindex or 0])
            if note in process:
                continue
            if note not in host.lines:
                if len(host.lines) > _MOST_NOTES and note.value:
                    continue
                number, counted = number + block.count(b"\n", counted, at), at
                host.lines[note] = Line(file, number, message_of(block[at : at + _LONGEST_QUOTE]))
            process.add(note)
        if has_any and self.is_empty and b"NCCL INFO " in block:
            self.unnamed[file] = HostNotes({}, {})
        rest = block[counted:]
        return number + len(rest) - len(rest.replace(b"\n", b""))  # `replace` uses memchr, and `count` does not

    def _writer(self, block: bytes, at: int, thread: bytes, file: str) -> tuple[HostNotes, set[Note]]:
        name, pid = _parse_prefix(block[max(0, at - _LONGEST_PREFIX) : at].rpartition(b"\n")[2])
        hosts = self.hosts if name else self.unnamed
        host = hosts.get(name or file) or hosts.setdefault(name or file, HostNotes({}, {}))
        writer = host, host.processes.setdefault(pid, set())
        if name and f"{name}:{pid}:".encode() in thread:
            if len(self._threads) > _MOST_THREADS:
                self._threads.clear()
            self._threads[thread] = writer
        return writer

    def _rejoin_torn_names(self) -> None:
        """Where a line starts in the middle of another, "gpu-2" reads as "IPCgpu-2"."""
        for name, torn in list(self.hosts.items()):
            if len(torn.processes) > 1 or len(torn.lines) > 2:
                continue
            ((pid, notes),) = torn.processes.items()
            for real in filter(None, (self.hosts.get(name[cut:]) for cut in range(1, len(name)))):
                if pid in real.processes:
                    real.processes[pid] |= notes
                    real.lines.update(torn.lines | real.lines)
                    del self.hosts[name]
                    self._threads.clear()
                    break


@lru_cache(maxsize=1 << 12)
def _parse_prefix(raw: bytes) -> tuple[str, str]:
    match = _PREFIX.search(unescaped(raw))
    return (match[1].lstrip(".-"), match[2]) if match else ("", "")
