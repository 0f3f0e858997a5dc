"""Reads the errors in a log, whatever their wording: tracebacks, aborts, and the endings that launchers print.

Lines are read one by one only near an error, to follow its traceback and to see whether the program went on.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from hostcheck.collectors.job_log.blocks import LONGEST_QUOTE, Block
from hostcheck.collectors.job_log.endings import ENDINGS, Ending, exit_code
from hostcheck.collectors.job_log.labels import clock_in, split_labels, with_fields
from hostcheck.collectors.job_log.log import FEW_LINES, STEP, SURVIVAL, Attempt, Error, ErrorKind, Line, Writer
from hostcheck.collectors.job_log.search import find_all

_TRACEBACK = "Traceback (most recent call last)"
_NAMED_EXCEPTION = r"(?:[\w<>]+\.)*(?:[A-Z]\w*|[a-z]+[A-Z]\w*)?(?:Error|Exception|Interrupt)(?:\(\w+\))?(?=:| *$)"
_ANY_EXCEPTION = r"(?:[\w<>]+\.)+\w+(?=: |$)|[A-Z][a-z]+[A-Z]\w+(?=: |$)"
_FRAME = re.compile(r'[ |]*File "([^"]{1,400})", line (\d+)(?:, in (\S+)| *$)')
_STARTS_A_PROCESS = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap")
# Python prints these before a traceback that does not end the process.
_IGNORED = re.compile(
    r"Exception ignored|Exception in thread|--- Logging error|Error in atexit|exception was never retr"
)
_MILD_LEVEL = re.compile(r"WARN|INFO|DEBUG|\b[WIV]\d{3,4} ")
_LOG_LEVEL = re.compile(r"ERROR|CRITICAL|\bE\d{3,4} ")
_VLLM_PREFIX = re.compile(r"ERROR \d\d-\d\d [\d:]{8} \[?[\w./]+:\d+\] ")
_CHAINED = re.compile("During handling of the above exception|The above exception was the direct cause")
_SPEAKS_OF_ERROR = re.compile(r"\b(?:error|fatal|panic(?:ked)?|failed|cannot|not found|denied)\b", re.IGNORECASE)
# What a dying job prints, which does not show that it goes on.
_AFTERMATH = re.compile(
    r"^\s|^\W*$|NCCL|wandb|[Ww]arn|WARN|[Ee]rror|ERROR|[Ee]xception|frame #|0x[0-9a-f]{6}|^\[?[EFW]\d{3,4} "
    r"|^srun|^slurm|[Ss]ignal|SIG[A-Z]|[Kk]ill|[Ss]hut|[Tt]erminat|[Cc]lean|^\[\d+\]:|^Thread|^File |^raise "
    r"|^return |^self\.|\)$"
)
_PROGRESS = re.compile(
    r"(?:step|iter(?:ation)?|epoch|loss)\W{1,4}\d|\d *(?:it/s|s/it|tokens/s)|HTTP/1\.1\" 200|Bootstrap ?: Using"
    r"|exits successfully|successfully finished|Avg bus bandwidth|startup complete",
    re.IGNORECASE,
)
# A batch script may print this after a crash too.
_SUCCESS = re.compile(r"(?:training|job|run) (?:is )?(?:completed?|finished|done)\b|Init COMPLETE", re.IGNORECASE)
_AFTERMATH_PER_LINE = 20  # Far from any error, so many such lines count as one ordinary line.
_LINES_FOLLOWED = 200  # after the start of a traceback, or its last frame
_MOST_DETAIL_LINES = 6
_MOST_ERRORS_OF_A_WRITER = 24
_MOST_WRITERS = 20_000


class _Traceback:
    """A traceback whose exception is still to come."""

    def __init__(self, prefix: str | None, is_ignored: bool = False, is_logged: bool = False) -> None:
        self.prefix = prefix or ""  # A logger may repeat its prefix on each line.
        self.has_header, self.is_ignored, self.is_logged = prefix is not None, is_ignored, is_logged
        self.first_function: str | None = None
        self.last_frame: str | None = None
        self.is_in_frame = False

    def ends_with(self, text: str) -> bool:
        """Return whether this line is the traceback's exception, although its name does not end in "Error"."""
        return self.has_header and self.is_in_frame and re.match(_ANY_EXCEPTION, text) is not None


class ErrorReader:
    """Reads one file. `place` gives a line's attempt, and whether a timeout came before it."""

    def __init__(self, place: Callable[[int], tuple[Attempt, bool]]) -> None:
        self._place = place
        self._tracebacks: dict[Writer, _Traceback] = {}
        self._ignoring: set[Writer] = set()  # whose next traceback does not end the process
        self._detailed: dict[Writer, Error] = {}  # errors whose message may go on in the next line
        self._pending: dict[Error, float] = {}  # errors that may yet be survived, and the progress that came before
        self._progress = 0.0
        self._last: dict[Writer, Error] = {}  # each writer's last exception
        self._handled: dict[Writer, Error] = {}  # exceptions whose handler is about to raise another
        self._lines_to_follow = 0
        self._mention: tuple[Line, Writer] | None = None  # the last other line that speaks of an error
        self._previous = Writer(), ""  # the line before this one
        self._relayed: Writer | None = None  # the process whose traceback a launcher is about to print

    def read(self, block: Block) -> None:
        starts = sorted({block.text.rfind("\n", 0, match.start()) + 1 for match in _triggers(block)}, reverse=True)
        at = 0
        while at < len(block.text):
            if not self._pending and not self._lines_to_follow:
                if not starts:
                    return
                at = max(at, _lines_back(block.text, starts[-1]))
                self._lines_to_follow = _LINES_FOLLOWED
            end = block.text.find("\n", at) % (len(block.text) + 1)
            is_trigger = bool(starts) and starts[-1] == at
            if is_trigger:
                starts.pop()
                self._lines_to_follow = _LINES_FOLLOWED
            self._read_line(block, at, block.text[at:end], is_trigger)
            self._lines_to_follow = max(0, self._lines_to_follow - 1)
            if not self._lines_to_follow or len(self._tracebacks) + len(self._last) > _MOST_WRITERS:
                self._tracebacks, self._detailed, self._last, self._handled, self._ignoring = {}, {}, {}, {}, set()
            at = end + 1

    def _read_line(self, block: Block, at: int, line: str, is_trigger: bool) -> None:
        writer, text = split_labels(line)
        if _TRACEBACK in text:
            self._begin_traceback(writer, text.partition(_TRACEBACK)[0])
            return
        traceback = self._tracebacks.get(writer)
        if traceback and _shape(text[: len(traceback.prefix)]) == _shape(traceback.prefix):
            text = text[len(traceback.prefix) :]
        if prefix := _VLLM_PREFIX.match(text):
            text = text[prefix.end() :]
        self._previous = writer, "" if "exitcode" in text else text
        if frame := _FRAME.match(text):
            self._add_frame(writer, frame)
        elif is_trigger and (found := _ending_in(text)) and not (found[0].kind != "exit" and _is_exception(text)):
            self._add_ending(block, at, line, writer, text, *found)
        elif _is_exception(text) or (traceback and traceback.ends_with(text)):
            self._add_exception(block, at, line, writer, text)
        elif text.strip():
            self._read_other(block, at, writer, text)

    def _begin_traceback(self, writer: Writer, prefix: str) -> None:
        is_ignored = writer in self._ignoring or _MILD_LEVEL.search(prefix) is not None
        self._tracebacks[writer] = _Traceback(prefix, is_ignored, self._follows_an_error_message(writer, prefix))
        self._ignoring.discard(writer)
        self._detailed.pop(writer, None)

    def _follows_an_error_message(self, writer: Writer, prefix: str) -> bool:
        """Return whether a logger printed the traceback that starts here, as `logging.exception` does."""
        last_writer, last_text = self._previous
        return bool(_LOG_LEVEL.search(prefix) or (last_writer == writer and _LOG_LEVEL.search(last_text[:100])))

    def _add_frame(self, writer: Writer, frame: re.Match[str]) -> None:
        traceback = self._tracebacks.setdefault(writer, _Traceback(None))
        traceback.first_function = traceback.first_function or frame[3] or "<module>"
        traceback.last_frame, traceback.is_in_frame = f"{frame[1]}:{frame[2]}", True
        self._lines_to_follow = _LINES_FOLLOWED

    def _add_exception(self, block: Block, at: int, line: str, writer: Writer, text: str) -> None:
        traceback = self._tracebacks.pop(writer, None)
        kind: ErrorKind = "logged"
        handled = self._handled.pop(writer, None)
        if traceback and traceback.is_ignored:
            self._last.pop(writer, None)
            return
        if writer.rank is not None and f"[rank{writer.rank}]: {text}" in line:
            kind = "fatal"  # PyTorch adds this label only to an exception that nothing caught.
        elif traceback and not traceback.is_logged and traceback.first_function in _STARTS_A_PROCESS:
            kind = "uncaught"
        elif not traceback and not (block.is_excerpt or self._pending):
            return  # In a long log, a metric may look the same: "MeanSquaredError: 0.3".
        error_writer = writer
        if self._relayed and traceback and ("traceback :" in traceback.prefix or traceback.first_function == "_wrap"):
            error_writer, self._relayed = self._relayed, None
        quote = block.line(at, _quote(block, at + len(line) - len(text.lstrip(" |"))))
        frame = traceback.last_frame if traceback else None
        error = self._add(Error(kind, quote, error_writer, clock_in(line[:80]), frame=frame))
        self._detailed[writer] = self._last[writer] = error
        if handled and handled.line < error.line:
            handled.led_to = error

    def _add_ending(
        self, block: Block, at: int, line: str, writer: Writer, text: str, ending: Ending, match: re.Match[str]
    ) -> None:
        if "NCCL WARN" in text or "NCCL INFO" in text or (ending.kind == "uncaught" and "arning" in text.lower()):
            return
        start = 0 if ending.kind == "uncaught" or len(text) < LONGEST_QUOTE // 2 else match.start()
        quote = block.line(at, _quote(block, at + len(line) - len(text) + start))
        clock, named = clock_in(line[: len(line) - len(text) + match.end()]), with_fields(writer, match)
        if ending.kind == "exit" and self._mention:
            self._add(Error("mention", *self._mention))
        self._mention = None
        tasks = _tasks(match.groupdict().get("tasks")) or [named.task]
        if ending.kind == "exit" and (named.local_rank, tasks[0]) != (None, None):
            self.settle()
        for task in tasks:
            error = self._add(Error(ending.kind, quote, named._replace(task=task), clock, code=exit_code(match)))
        if ending.kind != "exit":
            self._detailed[writer] = error

    def _read_other(self, block: Block, at: int, writer: Writer, text: str) -> None:
        if traceback := self._tracebacks.get(writer):
            traceback.is_in_frame = traceback.is_in_frame and (text[0] == " " or text[0] == "^")
        if _IGNORED.search(text):
            self._ignoring.add(writer)
        elif _CHAINED.search(text):
            self._detailed.pop(writer, None)
            if writer in self._last:
                self._handled[writer] = self._last[writer]
            else:
                self._ignoring.add(writer)
        elif entry := re.match(r" *rank +: (\d{1,7}) \(local_rank", text):
            self._relayed = writer._replace(rank=int(entry[1]))
        elif spawned := re.match(r"-- Process (\d{1,4}) terminated with the following error", text):
            self._relayed = writer._replace(local_rank=int(spawned[1]))
        if error := self._detailed.get(writer):
            error.details.append(text.strip()[:LONGEST_QUOTE])
            if len(error.details) >= _MOST_DETAIL_LINES:
                del self._detailed[writer]
        if _SUCCESS.search(text) and not traceback:
            self._add_progress(FEW_LINES)
        elif _PROGRESS.search(text) and not (traceback and traceback.is_in_frame):
            self._add_progress(STEP)
            self._mention = None
        elif not _AFTERMATH.search(text):
            self._add_progress(1)
        elif not self._lines_to_follow:
            self._add_progress(1 / _AFTERMATH_PER_LINE)
        if _SPEAKS_OF_ERROR.search(text) and not traceback and not re.search("NCCL|[Ww]arn|WARN", text):
            self._mention = block.line(at, text.strip()[:LONGEST_QUOTE]), writer

    def _add_progress(self, weight: float) -> None:
        self._progress += weight
        while self._pending:
            error, progress = next(iter(self._pending.items()))
            if self._progress - progress < SURVIVAL:
                break
            error.progress = SURVIVAL
            del self._pending[error]

    def settle(self) -> None:
        """Stop following the errors so far, because the file or the job has ended."""
        for error, progress in self._pending.items():
            error.progress = int(self._progress - progress)
        self._pending.clear()

    def _add(self, error: Error) -> Error:
        """Keep each writer's first error of each wording. One that was survived gives way to later ones."""
        attempt, error.is_after_timeout = self._place(error.line.number)
        key = error.line.file, error.writer
        if key not in attempt.errors and len(attempt.errors) > _MOST_WRITERS:
            _forget_half(attempt)
        known = attempt.errors.setdefault(key, [])
        repeated = [other for other in known if _shape(other.line.text) == _shape(error.line.text)]
        if len(known) >= _MOST_ERRORS_OF_A_WRITER:
            repeated = repeated or [other for other in known if other.is_survived or not other.is_final][:1]
        for other in repeated:
            if other.is_survived or (error.is_final and not other.is_final):
                known.remove(other)
                self._pending.pop(other, None)
            else:
                error = other
        if error not in known and len(known) < _MOST_ERRORS_OF_A_WRITER:
            known.append(error)
        if error in known:
            self._pending.pop(error, None)
            self._pending[error] = self._progress
        return error


def _forget_half(attempt: Attempt) -> None:
    """Make room for more writers. Those whose errors were all survived go first, and then the latest."""
    by_worth = sorted(attempt.errors, key=lambda key: all(error.is_survived for error in attempt.errors[key]))
    for key in by_worth[len(by_worth) // 2 :]:
        del attempt.errors[key]


def _triggers(block: Block) -> Iterator[re.Match[str]]:
    """Yield the matches near which lines are read one by one."""
    exception = r"Error\b|Exception\b|Interrupt\b" if block.is_excerpt else r"\]: \S*Error\b|\]: \S*Exception\b"
    for pattern in (re.escape(_TRACEBACK), exception, *(ending.pattern for ending in ENDINGS)):
        yield from find_all(pattern, block)


def _lines_back(text: str, at: int) -> int:
    """Return the start of a line a little before this one, since the line before an ending may be its cause."""
    return text.find("\n", max(0, at - 3000), at) + 1 if at > 3000 else 0


def _is_exception(text: str) -> bool:
    return re.match(_NAMED_EXCEPTION, text.lstrip(" |")) is not None and not re.match(r"\W*Error\b", text)


def _ending_in(text: str) -> tuple[Ending, re.Match[str]] | None:
    for ending, pattern in _compiled_endings():
        if match := pattern.search(text):
            return ending, match
    return None


@cache
def _compiled_endings() -> list[tuple[Ending, re.Pattern[str]]]:
    return [(ending, re.compile(ending.pattern, re.ASCII)) for ending in ENDINGS]


def _quote(block: Block, at: int) -> str:
    return block.message(at, 2 * LONGEST_QUOTE).removeprefix("what(): ").strip()


def _shape(text: str) -> str:
    return re.sub(r"[\d.]+", "0", text)


def _tasks(listed: str | None) -> list[int | None]:
    """Return the first few dozen numbers of a list such as "8,10-11"."""
    tasks: list[int | None] = []
    for part in listed.split(",") if listed else ():
        first, _, last = part.partition("-")
        tasks += range(int(first), int(last.partition("-")[0] or first) + 1)[:64]
    return tasks[:64]
