"""Reads the host that hostcheck runs on. If a call hangs, its thread is abandoned and the collector starts again."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from hostcheck.collectors.fact import BAD_INPUT, Absent, Cause, Fact, Known, Unknown, bug_in
from hostcheck.collectors.sources.answer_cache import AnswerCache
from hostcheck.collectors.sources.base import (
    DEADLINE,
    MAX_READ_BYTES,
    Budget,
    Filter,
    Output,
    Source,
    failure,
    read_link,
)
from hostcheck.collectors.sources.budgeted import TASK_SHARE, BudgetedSource, Ledger
from hostcheck.collectors.sources.driver_roots import ToolCommand, locate
from hostcheck.collectors.sources.elf import Constant, read_constant
from hostcheck.collectors.sources.programs import ProgramRunner
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.trees import read_up_to

T = TypeVar("T")

HUNG = "the read hangs"
_PATIENCE_PAST_DEADLINE = 0.5


class _Abandoned(BaseException):
    """Ends a worker whose hung call came back too late."""


class _Worker(threading.Thread):
    def __init__(self, collect: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self._collect = collect
        self.call: tuple[str, float, float] | None = None  # the resource that it waits for, since when, and at most
        self.abandoned = False
        self.result: Any = None
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self.result = self._collect()
        except _Abandoned:
            pass
        except Exception as error:
            self.error = error


class LiveSource(Source):
    """The running host. It caches every answer for one reading of the host, and `renew` starts the next reading."""

    live = True

    def __init__(self, deadline: float = DEADLINE, lock_folder: str | None = None, root: str = "") -> None:
        self._deadline = deadline
        self._root = root
        self._programs = ProgramRunner(deadline, lock_folder, self._locate)
        self._hung: dict[str, _Worker] = {}
        self.answer_cache = AnswerCache(
            lock_folder, lambda: self.attribute("/proc/sys/kernel/random/boot_id").assuming("")
        )
        self.renew()

    def renew(self) -> None:
        self._began = time.monotonic()
        self._answers: dict[object, Fact[Any]] = {}
        self._ledgers: dict[Budget, Ledger] = {}
        self._silent_tools: dict[str, Output] = {}
        self.answer_cache.renew()
        self._hung = {resource: worker for resource, worker in self._hung.items() if worker.is_alive()}

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        def fetch() -> bytes:
            return read_up_to(os.open(self._place(path), os.O_RDONLY | os.O_NOCTTY), limit)

        return self._ask((limit, path), path, path.rpartition("/")[0], fetch)

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        def fetch() -> str:
            return read_constant(os.open(self._place(path), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK), constant)

        return self._ask((constant, path), path, path.rpartition("/")[0], fetch)

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        names = self._ask(("list", path), path, path, lambda: os.listdir(self._place(path)))
        return names.map(lambda found: sorted(filter(keep, found)))

    def link(self, path: str) -> Fact[str]:
        return self._ask(("link", path), path, path.rpartition("/")[0], lambda: read_link(self._place(path, False)))

    def exists(self, path: str) -> Fact[bool]:
        found = self._ask(("stat", path), path, path.rpartition("/")[0], lambda: bool(os.stat(self._place(path))))
        return found.if_absent(False)

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        if argv not in self._answers:
            self._answers[argv] = self._run(argv)
        ran: Fact[Output] = self._answers[argv]
        return ran.map(lambda output: output._replace(text=keep(output.text))) if keep else ran

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        origin = " ".join((query.name, *arguments))
        first: list[object] = []
        if query.runs_in_child:
            first.append(self._programs)
        elif query.takes_answer_cache:
            first.append(self.answer_cache)

        def ask() -> Fact[Any]:
            return self._ask(origin, origin, None if first else origin, lambda: query.ask(*first, *arguments))

        if not query.refresh:
            return ask()
        return self.answer_cache.answer(origin, query.refresh, self._stamp(query, arguments), ask)

    def answer_age(self, query: Query, *arguments: str) -> float:
        return self.answer_cache.age(" ".join((query.name, *arguments)), self._stamp(query, arguments))

    def _stamp(self, query: Query, arguments: tuple[str, ...]) -> str:
        files = query.refresh.stamp_files if query.refresh else ()
        return " ".join(self.attribute(file.format(*arguments)).assuming("") for file in files)

    def budgeted(self, budget: Budget, owner: str) -> Source:
        if budget not in self._ledgers:
            self._ledgers[budget] = Ledger(budget, self._deadline)
        return BudgetedSource(self, self._attempt_for_owner, self._place, self._ledgers[budget], owner)

    def spent(self, budget: Budget, owner: str) -> float:
        return self._ledgers[budget].spent(owner) if budget in self._ledgers else 0

    def start(self, collect: Callable[[], T]) -> Callable[[], T]:
        first = _Worker(collect)

        def wait() -> T:
            worker = first
            while worker.is_alive():
                worker.join(0.05)
                if (call := worker.call) and time.monotonic() - call[1] > min(call[2], self._patience()):
                    worker.abandoned = True
                    self._hung[call[0]] = worker
                    worker = _Worker(collect)
            if worker.error:
                raise worker.error
            result: T = worker.result
            return result

        return wait

    def _place(self, path: str, is_followed: bool = True) -> str:
        """Return the path at which this process finds one of the host's paths. Raises OSError."""
        return self._root + path

    def _locate(self, program: str) -> ToolCommand:
        return locate(program)

    def _patience(self) -> float:
        """Return the seconds to wait for a call: half the deadline, or less once calls have hung past the deadline."""
        is_late = self._hung and time.monotonic() - self._began > self._deadline
        return min(self._deadline / 2, _PATIENCE_PAST_DEADLINE if is_late else self._deadline)

    def _run(self, argv: tuple[str, ...]) -> Fact[Output]:
        tool, origin = argv[0], " ".join(argv)
        try:
            output = self._silent_tools.get(tool) or self._programs.run(argv, tool)
        except FileNotFoundError:
            return Absent(origin)
        except OSError as error:
            return failure(origin, error)
        if output.status is None:
            self._silent_tools[tool] = output
        return Known(output, origin)

    def _ask(self, key: object, origin: str, resource: str | None, fetch: Callable[[], T]) -> Fact[T]:
        if (answer := self._answers.get(key)) is not None:
            return answer
        answer = self._answers[key] = self._attempt(origin, resource, fetch, self._deadline)
        return answer

    def _attempt_for_owner(self, origin: str, owner: str, fetch: Callable[[], T]) -> Fact[T]:
        return self._attempt(origin, owner, fetch, self._deadline * TASK_SHARE)

    def _attempt(self, origin: str, resource: str | None, fetch: Callable[[], T], patience: float) -> Fact[T]:
        if resource in self._hung:
            return Unknown(origin, HUNG)
        thread = threading.current_thread()
        worker = thread if isinstance(thread, _Worker) else None
        if worker and resource is not None:
            worker.call = (resource, time.monotonic(), patience)
        try:
            answer: Fact[T] = Known(fetch(), origin)
        except OSError as error:
            answer = failure(origin, error)
        except BAD_INPUT:
            answer = Unknown(origin, Cause.MALFORMED)
        except Exception as error:
            answer = bug_in(f"the reading of {origin!a}", error)
        if worker:
            worker.call = None
            if worker.abandoned:
                raise _Abandoned
        return answer
