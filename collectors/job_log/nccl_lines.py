"""Gathers what NCCL says of each process, in memory that grows only with the processes."""

import re
from functools import lru_cache

from hostcheck.collectors.job_log.blocks import LONGEST_QUOTE, Block
from hostcheck.collectors.job_log.log import HostNotes, Line, Log, Note, StartUp
from hostcheck.collectors.job_log.nccl_messages import meaning, message_of, unescaped, wanted

# NCCL's own prefix ends the text before "NCCL", whatever a launcher put in front. Warnings add their place.
_PREFIX = re.compile(r"(?<![\w.-])([\w.-]+):(\d+):\d+ \[-?\d+\] (?:\S+:\d+ (?:\(\S+\) )?)?\Z", re.ASCII)
_WHOLE_LIST = re.compile(r"Using .*/(?:IB|RoCE)(?:/SHARP)?(?: \[RO\])? ?(?:$|; OOB [^\s:]+:([^\s<]+)<)")
_LONGEST_PREFIX = 400
_LONGEST_DEVICE_LIST = 2000
_MOST_NOTES = 500  # of one host: real ones have a few dozen
_MOST_START_UPS = 200  # of one host
_MOST_THREADS = 100_000
_GPU_CALL, _ERROR = Note("gpu-call"), Note("error")


class NcclReader:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._threads: dict[bytes, tuple[HostNotes, set[Note]]] = {}

    def read(self, block: Block) -> bool:
        """Returns whether PyTorch's NCCL backend wrote in the block, which the same search shows."""
        data, threads = block.data, self._threads
        names_watchdog = has_stages = False
        prefix = b""  # of the last line. A thread's lines mostly come in a row
        for match in wanted(block.is_excerpt).finditer(data):
            at, kind = match.start(), match.lastgroup
            if kind == "pytorch":
                names_watchdog = True
                continue
            if not prefix or not data.endswith(prefix, 0, at):
                words = data[at - 100 if at > 100 else 0 : at].rsplit(None, 2)
                thread = words[-2] if len(words) > 1 else b""
                host, process = threads.get(thread) or self._writer(block, at, thread)
                prefix = data[at - len(thread) - len(words[-1]) - 3 : at] if thread in threads else b""
            if kind:
                has_stages = True
                _add_stage(host, process, block, match)
            elif (note := meaning(match[match.lastindex or 0])) not in process:
                _add_note(host, process, note, block, at)
        self._log.omits_repeats |= has_stages and block.omits_repeats
        return names_watchdog

    def _writer(self, block: Block, at: int, thread: bytes) -> tuple[HostNotes, set[Note]]:
        name, pid = _parse_prefix(block.data[max(0, at - _LONGEST_PREFIX) : at].rpartition(b"\n")[2])
        host = self._log.host(name) if name else self._log.unnamed.setdefault(block.file, HostNotes.empty())
        writer = host, host.processes.setdefault(pid, set())
        if name and f"{name}:{pid}:".encode() in thread:
            if len(self._threads) > _MOST_THREADS:
                self._threads.clear()
            self._threads[thread] = writer
        return writer


def _add_note(host: HostNotes, process: set[Note], note: Note, block: Block, at: int) -> None:
    if note not in host.lines:
        if len(host.lines) > _MOST_NOTES and any(each.kind == note.kind for each in host.lines):
            return
        line = host.lines[note] = _quote(block, at)
        if note.kind == "devices" and (whole := _WHOLE_LIST.search(_message(block, at, _LONGEST_DEVICE_LIST))):
            host.lines[Note("whole-device-list", note.value)] = line
            if whole[1]:
                host.lines.setdefault(Note("address", whole[1]), line)
    process.add(note)


def _add_stage(host: HostNotes, process: set[Note], block: Block, match: re.Match[bytes]) -> None:
    """A line on the start-up or the end of a communicator."""
    rank, size, stage = match.group("rank", "size", "stage")
    ranks = int(size)
    if (note := meaning(b"ranks " + size)) not in process:
        _add_note(host, process, note, block, match.start())
    if len(host.ranks) < _MOST_START_UPS or ranks in host.ranks:
        host.ranks.setdefault(ranks, set()).add(int(rank))
    if stage is None:
        return
    is_finished = stage.endswith(b"COMPLETE")
    if is_finished and _GPU_CALL in process and _ERROR not in process:  # NCCL carried on after it
        process.remove(_GPU_CALL)
        if not any(_GPU_CALL in each for each in host.processes.values()):
            del host.lines[_GPU_CALL]
    key = (stage.partition(b"commId ")[2].partition(b" ")[0] or size).decode()
    known = host.start_ups.get(key)
    is_news = (is_finished and not known.is_finished) if known else len(host.start_ups) < _MOST_START_UPS
    if is_news:
        host.start_ups[key] = StartUp(ranks, is_finished, block.line(match.start(), match[0].decode()))


def _quote(block: Block, at: int) -> Line:
    return block.line(at, _message(block, at, LONGEST_QUOTE))


def _message(block: Block, at: int, longest: int) -> str:
    return message_of(block.data[at : at + longest].partition(b"\n")[0])


@lru_cache(maxsize=1 << 12)
def _parse_prefix(raw: bytes) -> tuple[str, str]:
    match = _PREFIX.search(unescaped(raw))
    return (match[1].lstrip(".-"), match[2]) if match else ("", "")
