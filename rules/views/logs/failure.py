"""Finds the first error of a failed job: the earliest one that is not a consequence of another."""

import re
import signal
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from hostcheck.collectors.job_log.log import FEW_LINES, STEP, Attempt, Error, Line, Log, Writer
from hostcheck.collectors.job_log.signatures import BY_NAME, LOST_PEER
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.logs.attempts import Attempts
from hostcheck.rules.views.logs.error_places import ErrorPlaces
from hostcheck.rules.views.logs.error_roles import Role, is_oom_kill, role_of
from hostcheck.rules.views.logs.logged import LoggedJob

_ONLY_LOGGED = 3
_NODE_FAILURE = "Node failure"
_GPU_HARDWARE = r"uncorrectable (?:ECC|NVLink)"  # the GPU's peers then fail with vaguer errors


class Placed(NamedTuple):
    """An error, with its part in the failure and its place in the job."""

    error: Error
    role: Role
    rank: int | None
    host: str | None

    @property
    def line(self) -> Line:
        return self.error.line

    @property
    def wording(self) -> str:
        """Its text without the numbers, which is the same on each rank that has this error."""
        if self.error.kind == "exit":
            return f"exit {self.error.code}"
        return re.sub(r"[\d.]+", "0", self.line.text.rpartition("with exception: ")[2])[:60]


class Failure:
    """The errors of one attempt of a job, without those that it survived. Each list has the earliest first."""

    def __init__(self, attempt: Attempt, log: Log, job: LoggedJob) -> None:
        self.attempt, self._job = attempt, job
        self._has_test_failed = any(run.failure or run.wrong or run.below_minimum for run in log.runs)
        places = ErrorPlaces(attempt, log, job.hosts)
        placed = []
        for error in (*_summarised(attempt), *(error for errors in attempt.errors.values() for error in errors)):
            rank = places.rank_of(error)
            placed.append(Placed(error, role_of(error), rank, places.host_of(error, rank)))
        self.all = _in_order(placed)
        self.has_ended = any(each.error.is_final for each in placed)
        self.errors = [each for each in self.all if self._stands(each.error)]
        self.victims = [each for each in self.errors if each.role in ("victim", "nccl")]
        self.causes = list(self._causes())

    def _stands(self, error: Error) -> bool:
        error = error.last
        if error.is_final or error.kind == "mention":
            return error.is_final
        if error.kind == "logged":
            return error.progress < (STEP if self.has_ended else FEW_LINES)
        return not error.is_survived if self.has_ended else error.progress < STEP

    def _causes(self) -> Iterator[Placed]:
        """Yield the errors of processes that had not lost a peer, and had not been told to stop."""
        affected: set[int] = set()  # ranks
        stopping: set[str] = set()  # files
        following: set[Error] = set()
        has_exited: set[str] = set()  # files
        for each in self.errors:
            error, file = each.error, each.line.file
            is_killed = error.code == -signal.SIGKILL and "Memory" not in error.line.text
            is_consequence = each.rank in affected or error in following or file in stopping
            # A launcher kills the processes that are left when one has exited.
            is_consequence |= is_killed and file in has_exited and not self.is_first_exit(each)
            if each.role == "own" and (not is_consequence or is_oom_kill(error)):
                yield each
            if error.led_to and (is_consequence or each.role != "own"):
                following.add(error.led_to)
            if each.role in ("victim", "nccl", "stop") and each.rank is not None:
                affected.add(each.rank)
            if each.role == "stop" and error.kind != "exit" and file not in has_exited and each.rank is None:
                stopping.add(file)
            if error.kind == "exit":
                has_exited.add(file)

    def is_first_exit(self, placed: Placed) -> bool:
        """Whether torchrun calls this error's rank the root cause on its host."""
        ended = self.attempt.exits.get(-1 if placed.rank is None else placed.rank)
        return ended is not None and ended.is_first

    @cached_property
    def cause(self) -> Placed | None:
        """The first error that a process had by itself. One that it may have caught gives way to a certain one."""
        hardware = [each for each in self.causes if re.search(_GPU_HARDWARE, each.line.text)]
        first = min(hardware or self.causes, key=_doubt, default=None)
        if not first or first.error.kind != "exit":
            return first
        # A signal is less informative than the error before it, especially if its rank is unknown.
        worded = (each for each in self.causes if each.error.kind != "exit" and each.rank == first.rank)
        ranked = (each for each in self.causes if each.error.code == first.error.code and each.rank is not None)
        return next((each for each in worded if _doubt(each) < _ONLY_LOGGED), None) or next(ranked, None) or first

    @cached_property
    def first(self) -> Placed | None:
        """The error that says most about why the job ended, or None if it shows no failure."""
        stops = [each for each in self.errors if each.role == "stop"]
        exits = [each for each in self.errors if each.role == "exit"]
        announced = [each for each in stops if each.error.kind != "exit" and _is_before_all(each, exits)]
        # Output that was buffered can follow a traceback, and make it look survived.
        uncaught = [each for each in self.all if exits and each.role == "own" and each.error.kind == "uncaught"]
        return (
            self.cause
            # Slurm notices a dead node minutes after the other ranks have lost it.
            or next((each for each in stops if _NODE_FAILURE in each.line.text), None)
            or next((each for each in announced if "DUE TO" in each.line.text or not self.victims), None)
            or self._unexplained_exit(exits)
            or next(iter(self.victims), None)
            or next(reversed(uncaught), None)
            or next((each for each in exits if self.is_first_exit(each)), None)
            or next((each for each in exits if each.rank is not None), None)
            or next(iter([*exits, *stops, *self.errors]), None)
        )

    @cached_property
    def suspects(self) -> list[Placed]:
        """The first error and its copies on other ranks, unless it only shows that something else failed."""
        first = self.first
        if first and first.role == "own":
            # The out-of-memory killer's own line names no rank.
            alike = (first.wording, f"exit {-signal.SIGKILL}") if is_oom_kill(first.error) else (first.wording,)
            return [first, *(each for each in self.causes if each.wording in alike and each is not first)]
        is_a_source = first and (first.role == "exit" or _NODE_FAILURE in first.line.text)
        exited = {each.rank for each in self.errors if each.role == "exit"} - {None}
        return [first] if first and is_a_source and (self.victims or len(exited) < 2) else []

    def _unexplained_exit(self, exits: list[Placed]) -> Placed | None:
        """Return the exit of the only rank that left without a word, where the others say that they lost a peer."""
        victims = {each.rank for each in self.victims}
        silent = {each.rank: each for each in reversed(exits) if each.rank is not None and each.rank not in victims}
        if len(silent) != 1 or not victims or None in victims or self.attempt.has_hung:
            return None
        (only,) = silent.values()
        # With code 1 or an abort, it may be one more victim, whose output the launcher hides.
        return only if len(victims) > 1 or only.error.code not in (1, -signal.SIGABRT, None) else None

    @property
    def has_gone_on(self) -> bool:
        """Whether the job went on after each exit, because torchrun restarted it or only a side step had failed."""
        exits = [each.error for each in self.errors if each.error.kind == "exit" and each.error.is_final]
        is_torchrun = all("failed (exitcode" in error.line.text for error in exits)
        is_minor = (is_torchrun or not (self.causes or self.victims)) and not self.attempt.exits
        return bool(exits) and is_minor and exits[-1].is_survived

    @cached_property
    def reporter(self) -> Literal["job-failed", "hang", "signature", "nccl-tests"] | None:
        """Which finding reports this failure, so that one cause gives one finding."""
        first, cause, attempt = self.first, self.cause, self.attempt
        notes = [(note.kind, line) for host in self._job.everyone for note, line in host.lines.items()]
        fatal = [(kind, line) for kind, line in notes if kind in BY_NAME and BY_NAME[kind].is_fatal]
        if attempt.timeouts or attempt.stuck or any(sign.kind == "damaged" for sign in attempt.signs):
            return "hang"
        if self._has_test_failed and not fatal:
            return "nccl-tests"
        if cause and not any(_explains(kind, line, cause) for kind, line in fatal):
            return "job-failed"
        if fatal:
            return "signature"
        if attempt.signs:
            return "hang"
        return "job-failed" if first else None


def _doubt(placed: Placed) -> int:
    """Return how doubtful it is that an error ended its process, from 0 for not at all."""
    error = placed.error.last
    if error.kind == "fatal" and error.is_final:
        return 0
    if error.kind == "logged":
        return _ONLY_LOGGED
    return 1 if error.is_final or error.progress < FEW_LINES else 2


def _explains(signature: str, line: Line, cause: Placed) -> bool:
    """Whether a library's fatal message comes before the error, and is not the doing of the error's process."""
    is_later = line.file == cause.line.file and line.number > cause.line.number
    if signature not in LOST_PEER:
        return not is_later and not re.search(_GPU_HARDWARE, cause.line.text)
    is_vague = cause.rank is None or cause.error.code == -signal.SIGSEGV
    return is_vague and line.file == cause.line.file and not is_later and cause.error.code != -signal.SIGKILL


def _is_before_all(placed: Placed, others: Sequence[Placed]) -> bool:
    return all(other.line.file != placed.line.file or other.line > placed.line for other in others)


def _summarised(attempt: Attempt) -> Iterator[Error]:
    for rank, ended in attempt.exits.items():
        error = Error("exit", ended.line, Writer(rank, ended.local_rank, host=ended.host), ended.clock, code=ended.code)
        error.is_after_timeout = ended.is_after_timeout
        yield error


def _in_order(errors: list[Placed]) -> list[Placed]:
    """Order each file's errors by line, and the files by time. A line with no time has that of the next with one."""
    keys: dict[Error, tuple[float, Line]] = {}
    file, clock = "", float("inf")
    for each in sorted(errors, key=lambda each: each.line, reverse=True):
        if each.line.file != file:
            file, clock = each.line.file, float("inf")
        clock = min(clock, each.error.clock or clock)
        keys[each.error] = clock, each.line
    return sorted(errors, key=lambda each: keys[each.error])


def first_error(log: Log) -> Line | None:
    """Return the line with the first error of the job's last attempt, or None if it shows no error."""
    views = Views(log)
    last = views[Attempts].all[-1] if log.attempts else None
    if last and last.first and (last.reporter == "job-failed" or (last.reporter == "hang" and last.cause)):
        return last.first.line
    hosts = views[LoggedJob].everyone
    own = [name for name, signature in BY_NAME.items() if signature.is_fatal and name not in LOST_PEER]
    warnings = ["warning"] if any(host.has_failed for host in hosts) else []
    for kinds in (own, LOST_PEER[:-2], warnings, ["error"]):
        if lines := [line for host in hosts if (line := host.first(*kinds))]:
            return min(lines)
    if last and last.attempt.first_timeout:
        return last.attempt.first_timeout.line
    return next(iter([*last.attempt.stuck.values(), *last.attempt.signs.values()]), None) if last else None
