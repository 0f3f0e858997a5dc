"""Gathers each process's signatures and NCCL's INFO lines, in memory that grows only with the processes."""

import heapq
import re
from functools import lru_cache
from typing import NamedTuple

from hostcheck.collectors.job_log.blocks import LONGEST_QUOTE, Block
from hostcheck.collectors.job_log.log import HostMessages, Log, LogMessage, StartUp
from hostcheck.collectors.job_log.nccl_messages import meaning, wanted
from hostcheck.collectors.job_log.search import find_all
from hostcheck.collectors.job_log.signatures import FATAL, SIGNATURES

# NCCL's prefix ends the text before "NCCL", whatever a launcher put in front. Warnings add their place in the source.
_NCCL_PREFIX = re.compile(r"(?<![\w.-])([\w.-]+):(\d+):\d+ \[-?\d+\] (?:\S+:\d+ (?:\(\S+\) )?)?\Z", re.ASCII)
_BRACKETED_PREFIX = re.compile(r"\[([A-Za-z][\w.-]*):(\d+) *(?::\d+ *)?\]", re.ASCII)  # UCX and Open MPI
_BEFORE_A_WHOLE_NAME = re.compile(r"(?:^|[\])>|\"]|: |Z | [FP] )[ \[]*\Z")  # nothing, or a launcher's label
_IN_A_MESSAGE = re.compile(r"NCCL|:\d+:\d+ \[\d+\]")
_WHOLE_LIST = re.compile(r"Using .*/(?:IB|RoCE)(?:/SHARP)?(?: \[RO\])? ?(?:$|; OOB [^\s:]+:([^\s<]+)<)")
_PEER = re.compile(r"(?:peer|[Cc]onnect to) (?:::ffff:)?([\w.:%-]{1,255})<")
_LONGEST_DEVICE_LIST = 2000
_MOST_NOTES = 500  # of one host: real ones have a few dozen
_MOST_START_UPS = 200  # of one host
_MOST_THREADS = 100_000
_GPU_CALL, _ERROR = LogMessage("gpu-call"), LogMessage("error")


class _Process(NamedTuple):
    host: HostMessages
    messages: set[LogMessage]
    key: tuple[str, str]  # its host's name and its pid


class HostReader:
    """Files each message under the host and process that printed it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._threads: dict[str, _Process] = {}

    def read(self, block: Block) -> None:
        text, threads = block.text, self._threads
        matches = wanted(block.is_excerpt).finditer(text) if block.may_have("NCCL") else ()
        messages = heapq.merge(_signatures(block), ((match.start(), match) for match in matches), key=_offset)
        has_stages, completions = False, 0
        prefix = ""  # of the last line. A thread's lines mostly come in a row
        for at, found in messages:
            if not prefix or not text.endswith(prefix, 0, at):
                words = text[at - 100 if at > 100 else 0 : at].rsplit(None, 2)
                thread = words[-2] if len(words) > 1 else ""
                host, process, key = threads.get(thread) or self._writer(block, at, thread)
                prefix = text[at - len(thread) - len(words[-1]) - 3 : at] if thread in threads else ""
            if isinstance(found, LogMessage):
                _add_message(host, process, found, block, at)
            elif found.lastgroup:
                has_stages = True
                completions += bool(key[0]) and (found["stage"] or "").endswith("Init COMPLETE")
                self._log.torn_stages += found["stage"] is None
                _add_stage(host, process, block, found)
                self._add_rank(key, block.file, found)
            elif (message := meaning(found[found.lastindex or 0])) not in process:
                _add_message(host, process, message, block, at)
        if block.may_have("Init COMPLETE"):
            self._log.torn_stages += max(0, text.count("Init COMPLETE") - completions)
        self._log.omits_repeats |= has_stages and block.omits_repeats

    def _add_rank(self, process: tuple[str, str], file: str, match: re.Match[str]) -> None:
        processes, place = self._log.processes.setdefault(file, {}), (int(match["size"]), int(match["rank"]))
        if place[0] > processes.get(process, (0, 0))[0]:
            processes[process] = place
            if (key := _communicator_id(match["stage"] or "")).strip("0x"):
                self._log.communicators.setdefault(file, set()).add(key)

    def _writer(self, block: Block, at: int, thread: str) -> _Process:
        start = block.before(at)
        name, pid = _parse_prefix(start)
        host = self._log.host(name) if name else self._log.unnamed.setdefault(block.file, HostMessages.empty())
        writer = _Process(host, host.processes.setdefault(pid, set()), (name, pid))
        before = start.rpartition(f"{name}:{pid}")[0]
        if not name.isdecimal() and not _IN_A_MESSAGE.search(before) and _BEFORE_A_WHOLE_NAME.search(before):
            self._log.whole_names.add(name)
        if name and f"{name}:{pid}:" in thread:
            if len(self._threads) > _MOST_THREADS:
                self._threads.clear()
            self._threads[thread] = writer
        return writer


def _offset(message: tuple[int, object]) -> int:
    return message[0]


def _signatures(block: Block) -> list[tuple[int, LogMessage | re.Match[str]]]:
    """Return the offset and the first matching signature of each message, in the block's order."""
    by_end: dict[int, tuple[int, LogMessage | re.Match[str]]] = {}
    for signature in SIGNATURES:
        for match in find_all(signature.pattern, block):
            start = match.start("quote") if match.lastgroup == "quote" else match.start()
            text = block.message(start, _LONGEST_DEVICE_LIST)
            peer = _PEER.search(text) if signature.blames_peer else None
            message = LogMessage(signature.name, peer[1] if peer else "")
            by_end.setdefault(start + len(text), (start, message))
    return sorted(by_end.values(), key=_offset)


def _add_message(host: HostMessages, process: set[LogMessage], message: LogMessage, block: Block, at: int) -> None:
    if message not in host.lines:
        if len(host.lines) > _MOST_NOTES and any(known.kind == message.kind for known in host.lines):
            return
        line = host.lines[message] = block.line(
            at, block.message(at, LONGEST_QUOTE if message.kind not in FATAL else 2 * LONGEST_QUOTE)
        )
        if message.kind == "devices" and (whole := _WHOLE_LIST.search(block.message(at, _LONGEST_DEVICE_LIST))):
            host.lines[LogMessage("whole-device-list", message.value)] = line
            if whole[1]:
                host.lines.setdefault(LogMessage("address", whole[1]), line)
    process.add(message)


def _add_stage(host: HostMessages, process: set[LogMessage], block: Block, match: re.Match[str]) -> None:
    """Record a line about the start-up or the end of a communicator."""
    rank, size, stage = match.group("rank", "size", "stage")
    ranks = int(size)
    _add_message(host, process, LogMessage("ranks", size), block, match.start())
    if len(host.ranks) < _MOST_START_UPS or ranks in host.ranks:
        host.ranks.setdefault(ranks, set()).add(int(rank))
    if stage is None:
        return
    is_finished = stage.endswith("COMPLETE")
    if is_finished and _GPU_CALL in process and _ERROR not in process:  # NCCL carried on after it
        process.remove(_GPU_CALL)
        if not any(_GPU_CALL in messages for messages in host.processes.values()):
            del host.lines[_GPU_CALL]
    key = _communicator_id(stage) or size
    known = host.start_ups.get(key)
    is_news = (is_finished and not known.is_finished) if known else len(host.start_ups) < _MOST_START_UPS
    if is_news:
        host.start_ups[key] = StartUp(ranks, is_finished, block.line(match.start(), match[0]))


def _communicator_id(stage: str) -> str:
    return stage.partition("commId ")[2].partition(" ")[0]


@lru_cache(maxsize=1 << 12)
def _parse_prefix(start_of_line: str) -> tuple[str, str]:
    """Return the host's name and the pid, or two empty texts."""
    match = _NCCL_PREFIX.search(start_of_line) or _BRACKETED_PREFIX.search(start_of_line)
    return (match[1].lstrip(".-"), match[2]) if match else ("", "")
