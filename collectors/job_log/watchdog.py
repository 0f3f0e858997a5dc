"""What PyTorch's NCCL watchdog and torchrun print when a job hangs.

    [rank5]:[E404 23:52:16.8 ProcessGroupNCCL.cpp:607] [Rank 5] Watchdog caught collective operation timeout: WorkNCCL(

The formats are in torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp and TraceUtils.h, and in torch/distributed/elastic.
"""

import re
from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

from hostcheck.collectors.job_log.blocks import LONGEST_QUOTE, Block
from hostcheck.collectors.job_log.labels import clock_in, split_labels
from hostcheck.collectors.job_log.log import DEFAULT_GROUP, Attempt, Exit, Line, Log, Progress, Sign, SignKind, Timeout
from hostcheck.collectors.job_log.search import find_all

_LONGEST_PREFIX = 420
_LONGEST_SUMMARY_ENTRY = 600
_MOST_ENTRIES = 200_000  # of one attempt
_MOST_ATTEMPTS = 20  # the latest are kept

# The last "[rank5]:" is the rank in the job. One before it is torchrun's, and counts within the host.
_PREFIX = (
    r"(?:\[rank(\d{1,7})\]: ?)?\[?[EFWI](?:\d{3,4} [\d:. ]{8,48})? ?"
    r"ProcessGroupNCCL\.cpp:\d+\]"
)
_GROUP = r"\[PG (?:ID \d+ PG GUID )?(\w{1,64})[^\[\]]{0,120}?Rank (\d{1,7})\]"
_ECHO = r"exception: |what\(\)|Error: "  # a timeout's text comes again as the process ends, often without the rank
_END_OF_QUOTE = r'[\r\n]|"[,}]| without making| before timing| and we will try'


class _Writer(NamedTuple):
    rank: int | None
    clock: int | None
    group: str | None
    start: str  # of the message, up to the match
    label: str | None


class WatchdogReader:
    """Reads one file. A restart in it begins the job's next attempt."""

    def __init__(self, log: Log, file: str) -> None:
        self._log = log
        in_path = re.search(r"\battempt_(\d{1,6})/", file)  # as torchrun's --log-dir has it
        self._restarts = int(in_path[1]) if in_path else 0
        self._has_timed_out = False  # in this attempt
        self._has_ever_timed_out = False
        self._last_timed_out: Attempt | None = None
        self._has_ended = False  # torchrun has reported a failure in this attempt
        self._ended_at: int | None = None
        self._attempts_left: str | None = None
        self._history: list[tuple[int, int, bool]] = []  # in this block: a line's number, restarts, whether timed out
        if in_path:  # it counts even if it has nothing to say
            self._restarts -= 1
            self._begin_attempt()

    def read(self, block: Block) -> None:
        self._history = [(0, self._restarts, self._has_timed_out)]
        found = [(match, take) for pattern, take in _MESSAGES for match in find_all(pattern, block)]
        self._log.omits_repeats |= bool(found) and block.omits_repeats
        for match, take in sorted(found, key=lambda message: message[0].start()):
            if self._restarts in self._log.attempts and self._attempt.entries > _MOST_ENTRIES:
                self._log.unread[block.file] = f"only the first {_MOST_ENTRIES:,} lines of PyTorch's were judged"
                return
            take(self, block, match)
            if self._history[-1][1:] != (self._restarts, self._has_timed_out):
                self._history.append((block.line(match.start(), "").number, self._restarts, self._has_timed_out))

    def place(self, number: int) -> tuple[Attempt, bool]:
        """Return the attempt of a line of the last block, and whether a timeout came before it."""
        _, restarts, has_timed_out = self._history[bisect_right(self._history, number, key=itemgetter(0)) - 1]
        return self._attempt_number(restarts), has_timed_out

    @property
    def _attempt(self) -> Attempt:
        return self._attempt_number(self._restarts)

    def _attempt_number(self, restarts: int) -> Attempt:
        attempts = self._log.attempts
        if restarts not in attempts:
            if len(attempts) >= _MOST_ATTEMPTS:
                del attempts[min(attempts, key=lambda number: (attempts[number].has_hung, number))]
            attempts[restarts] = Attempt({}, {}, {}, {}, {}, {}, {}, {})
        return attempts[restarts]

    def _begin_attempt(self) -> Attempt:
        self._restarts += 1
        self._has_timed_out, self._has_ended, self._ended_at = False, False, None
        return self._attempt

    def _timeout(self, block: Block, match: re.Match[str]) -> None:
        writer = _writer(block, match)
        in_group = re.search(r"\[Rank (\d{1,7})\] (?:Watchdog c|C)\Z", writer.start)
        is_echo = bool(re.search(_ECHO, writer.start))
        if not in_group or not match[1]:
            rank = int(in_group[1]) if in_group and writer.rank is None else writer.rank
            if not (is_echo and self._has_ever_timed_out):
                line = _quote(block, match, in_group[0] if in_group else "c")
                self._add_sign(Sign("damaged", rank), writer, line)
            return
        sizes = re.search(r"NumelIn=(\d{1,20}),\s+NumelOut=(\d{1,20})", match[3])
        timeout = Timeout(
            rank=writer.rank,
            group_rank=int(in_group[1]),
            sequence=int(match[1]),
            operation=match[2],
            elements=(int(sizes[1]), int(sizes[2])) if sizes else None,
            seconds=int(match[4]) // 1000,
            clock=writer.clock,
            line=_quote(block, match, in_group[0]),
            group=writer.group,
        )
        attempt = self._attempt_at(timeout.clock) or self._attempt_lacking(timeout)
        if attempt is None:
            attempt = self._begin_attempt() if not is_echo and self._is_after_restart(timeout) else self._attempt
        attempt.timeouts.setdefault((timeout.rank, timeout.group_rank), timeout)
        self._has_timed_out = self._has_timed_out or attempt is self._log.attempts.get(self._restarts)
        self._has_ever_timed_out = True
        self._last_timed_out = attempt
        _add_label(attempt, writer)

    def _add_sign(self, sign: Sign, writer: _Writer, line: Line) -> None:
        self._attempt_of(writer).signs.setdefault(sign, line)
        self._has_ever_timed_out = True

    def _signalled(self, block: Block, match: re.Match[str]) -> None:
        writer = _writer(block, match)
        self._add_sign(Sign("signalled", writer.rank), writer, _quote(block, match))

    def _start_up_timeout(self, block: Block, match: re.Match[str]) -> None:
        self._add_wait("start-up", block, match)

    def _id_timeout(self, block: Block, match: re.Match[str]) -> None:
        """Record a wait for NCCL's unique id.

        The message numbers ranks within their group, so only in the job's own group is "[0]" rank 0.
        """
        before = block.before(match.start())
        in_group = re.search(r"\[(\d{1,7})\] is setting up", before)
        is_whole_job = in_group and split_labels(before)[0].rank in (None, int(in_group[1]))
        self._add_wait("unique-id" if is_whole_job else "start-up", block, match)

    def _bare_timeout(self, block: Block, match: re.Match[str]) -> None:
        """Record a timeout that names no call. That is how gloo prints it, and NCCL's backend from PyTorch 2.15."""
        self._add_wait("waited", block, match)
        self._has_timed_out = True

    def _add_wait(self, kind: SignKind, block: Block, match: re.Match[str]) -> None:
        writer, _ = split_labels(block.before(match.start()))
        self._attempt.signs.setdefault(Sign(kind, writer.rank), block.line(match.start(), match[0]))
        self._has_ever_timed_out = True

    def _missed_barrier(self, block: Block, match: re.Match[str]) -> None:
        for rank in match[1].split(","):
            self._attempt.lagging.setdefault(int(rank), block.line(match.start(), match[0]))
        self._bare_timeout(block, match)

    def _attempt_of(self, writer: _Writer) -> Attempt:
        """Return the attempt that a line belongs to, if the line follows a timeout."""
        return self._attempt_at(writer.clock) or (writer.clock is None and self._last_timed_out) or self._attempt

    def _attempt_at(self, clock: int | None) -> Attempt | None:
        """Return the attempt that a timeout at this time belongs to.

        One host's lines can come after another's restart. Two attempts time out at least a timeout apart.
        """
        for attempt in self._log.attempts.values():
            first = attempt.first_timeout
            if first and clock and first.clock and abs(clock - first.clock) < first.seconds:
                return attempt
        return None

    def _attempt_lacking(self, timeout: Timeout) -> Attempt | None:
        """Return the attempt of a timeout that has no time: the one in which other ranks waited in the same call."""
        for attempt in self._log.attempts.values():
            first, is_new = attempt.first_timeout, (timeout.rank, timeout.group_rank) not in attempt.timeouts
            if first and is_new and timeout.clock is None and first.sequence == timeout.sequence:
                return attempt
        return None

    def _is_after_restart(self, timeout: Timeout) -> bool:
        """Return whether a timeout belongs to a new attempt.

        By default, torchrun and schedulers restart a job silently.
        """
        earlier = self._attempt.timeouts.get((timeout.rank, timeout.group_rank))
        if timeout.clock is not None and self._ended_at is not None:
            # Ranks on other hosts wait for one timeout after a crash.
            return timeout.clock - self._ended_at > timeout.seconds * (1 if self._has_timed_out else 2)
        if earlier is None or timeout.rank is None:
            return earlier is not None and self._has_ended and earlier.sequence != timeout.sequence
        if timeout.clock is not None and earlier.clock is not None:
            return abs(timeout.clock - earlier.clock) > timeout.seconds
        return self._has_ended

    def _progress(self, block: Block, match: re.Match[str]) -> None:
        writer = _writer(block, match)
        if writer.rank is None or writer.group is None:
            return
        enqueued, completed = int(match[1]), int(match[2])
        if completed > enqueued:  # 2.3 prints uninitialised memory until the first call completes
            completed = -1
        line = block.line(match.start(), f"[rank{writer.rank}] l{match[0]}")
        attempt = self._attempt_of(writer)
        _add_label(attempt, writer)
        attempt.progress.setdefault((writer.rank, writer.group), Progress(enqueued, completed, line))
        in_group = re.search(_GROUP, writer.start)
        key = writer.rank, int(in_group[2]) if in_group else writer.rank
        timeout = attempt.timeouts.get(key) or attempt.timeouts.get((writer.rank, writer.rank))
        if timeout and timeout.group is None:
            failed = re.search(r"(?:work|sequence id): (\d{1,20})\b", writer.start)
            is_of_timeout = (
                int(failed[1]) == timeout.sequence if failed else completed + 1 == timeout.sequence <= enqueued
            )
            if is_of_timeout:
                attempt.timeouts[timeout.rank, timeout.group_rank] = timeout._replace(group=writer.group)

    def _stuck(self, block: Block, match: re.Match[str]) -> None:
        rank = _writer(block, match).rank
        self._attempt.stuck.setdefault(rank, _quote(block, match, "" if rank is None else f"[rank{rank}] "))
        self._has_ever_timed_out = True

    def _lagging(self, block: Block, match: re.Match[str]) -> None:
        before = block.text[max(0, match.start() - _LONGEST_PREFIX) : match.start()]
        if listed := re.search(r"\[((?:\d{1,7}, )*\d{1,7})\Z", before):
            line = _quote(block, match, listed[0])
            for rank in listed[1].split(","):
                self._attempt.lagging.setdefault(int(rank), line)

    def _exit(self, block: Block, match: re.Match[str]) -> None:
        before = block.text[max(0, match.start() - _LONGEST_SUMMARY_ENTRY) : match.start()]
        after = block.text[match.end() : match.end() + _LONGEST_SUMMARY_ENTRY]
        entry = before.rpartition("traceback :")[2]
        hosts = re.findall(r"host +: ([\w.-]{1,255})", entry)
        rank = re.search(r"rank +: (\d{1,7}) \Z", entry)
        code = re.search(r"exitcode +: (-?\d{1,3})\b", after)
        if len(hosts) == 1 and rank and code:  # several hosts' summaries can be mixed
            line = block.line(match.start(), f"rank {rank[1]} on {hosts[0]} ended with exit code {code[1]}")
            self._attempt.exits[int(rank[1])] = Exit(
                host=hosts[0],
                local_rank=int(match[1]),
                code=int(code[1]),
                is_first="Root Cause" in entry,
                is_after_timeout=self._has_timed_out,
                clock=clock_in("".join(re.findall(r"time +: \S+", entry))),
                line=line,
            )

    def _end(self, block: Block, match: re.Match[str]) -> None:
        self._has_ended = True
        self._ended_at = clock_in(block.before(match.start())) or self._ended_at

    def _success(self, block: Block, match: re.Match[str]) -> None:
        """Begin a new attempt if the last one had ended.

        A scheduler started the job again, and this time it finished.
        """
        if self._has_ended:
            self._begin_attempt()

    def _restart(self, block: Block, match: re.Match[str]) -> None:
        """Begin a new attempt, once. Each host's torchrun prints the restart, with the same count."""
        left = block.text[max(0, match.start() - 12) : match.start()].rpartition(" ")[2]
        if left != self._attempts_left:
            self._attempts_left = left
            self._begin_attempt()


# Each pattern starts with a literal, which makes the search fast.
_MESSAGES: tuple[tuple[str, Callable[[WatchdogReader, Block, re.Match[str]], None]], ...] = (
    (
        r"aught(?:(?<=Watchdog caught)|\s+collective\s+op)(?:(?:\s+collective\s+op)?eration\s+timeout:\s+"
        r"WorkNCCL\(SeqNum=(\d{1,20}),\s+OpType=(\w{1,40}),([^()]{0,300}?)Timeout\(ms\)=(\d{1,15})\))?",
        WatchdogReader._timeout,
    ),
    (r"Received a (?:global dump signal from|dump signal due to a collective timeout)", WatchdogReader._signalled),
    (r"Timeout at NCCL work: ", WatchdogReader._signalled),
    (r"DistStoreError: wait timeout after \d+ms.{0,100}", WatchdogReader._start_up_timeout),
    (r"retrieving ncclUniqueId from \[0\].{1,200}? got error: [^\n.]{0,60}", WatchdogReader._id_timeout),
    (r"Timed out waiting \d+ms for \w+ operation to complete", WatchdogReader._bare_timeout),
    (
        r"\[TC\]\[rank=\d+\]\S* (?:Operation timed out after \d+ ms|Aborting .{1,40} timeout)",
        WatchdogReader._bare_timeout,
    ),
    (r"Ranks? (\d{1,7}(?:, \d{1,7})*) failed to pass monitoredBarrier in \d+ ms", WatchdogReader._missed_barrier),
    (
        r"Timed out (?:after \d+ seconds waiting for clients\. \d+/\d+ clients joined"
        r"|initializing process group in store based barrier)",
        WatchdogReader._start_up_timeout,
    ),
    (
        r"ast enqueued (?:NCCL )?work: (-?\d{1,20}),.{0,100}?last completed (?:NCCL )?work: (-?\d{1,20})",
        WatchdogReader._progress,
    ),
    (r"ProcessGroupNCCL's watchdog got stuck for \d+ ?seconds", WatchdogReader._stuck),
    (r"\] are the lagging ranks", WatchdogReader._lagging),
    (r"\] finished collective #\d+, but didn", WatchdogReader._lagging),
    (r"\(local_rank: (\d{1,4})\)", WatchdogReader._exit),
    (r"failed \(exitcode: ", WatchdogReader._end),
    (r"worker group successfully finished", WatchdogReader._success),
    (r" attempts left; will restart worker group", WatchdogReader._restart),
)


def _writer(block: Block, match: re.Match[str]) -> _Writer:
    start, rank, clock = block.before(match.start()), None, None
    label = _label(start)
    if prefixes := list(re.finditer(_PREFIX, start)):  # a line may begin in the middle of another
        prefix = prefixes[-1]
        start = start[prefix.end() :]
        rank = int(prefix[1]) if prefix[1] else None
        clock = clock_in(prefix[0])
    group = re.search(_GROUP, start)
    if rank is None and group and group[1] == DEFAULT_GROUP:
        rank = int(group[2])
    return _Writer(rank, clock, group[1] if group else None, start, label)


def _label(line: str) -> str | None:
    """Return the host name that starts a line, as pdsh and therefore DeepSpeed write it."""
    label = re.match(r"([A-Za-z][\w.-]{0,252}|\d+(?:\.\d+){3}): (?:\[|\Z)", line)
    return label[1] if label else None


def _add_label(attempt: Attempt, writer: _Writer) -> None:
    if writer.label and writer.rank is not None:
        attempt.labels[writer.rank] = writer.label


def _quote(block: Block, match: re.Match[str], start: str = "") -> Line:
    text = block.text[match.start() : match.start() + LONGEST_QUOTE]
    return block.line(
        match.start(),
        start + re.split(_END_OF_QUOTE, text)[0].strip(),
    )
