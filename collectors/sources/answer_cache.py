"""Caches answers on disk between runs, for queries that are slow and for data that arrives only now and then."""

import contextlib
import json
import math
import os
import time
from collections.abc import Callable
from typing import Any, Literal

from hostcheck.collectors.atomic import replace_file
from hostcheck.collectors.fact import BAD_JSON, Cause, Fact, Known, Unknown
from hostcheck.collectors.sources.base import stored_failure
from hostcheck.collectors.sources.query import RefreshInterval

NOT_READ_YET = "not read yet (use --sample 10, or run again)"
Effort = Literal["none", "quick", "unattended", "all"]  # how many slow questions a reading of the host asks

# Once one kind of query has taken this many seconds, no further query of that kind starts.
_ALLOWANCES: dict[Effort, float] = {"none": 0, "quick": 0.2, "unattended": 2, "all": 20}
_LIFETIME_IN_INTERVALS = 6


def now() -> float:
    """Return the seconds on a clock that all processes share and that nobody can set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class AnswerCache:
    """Stores one small file per answer, valid until the next boot.

    Without a writable folder, it keeps them in memory.
    """

    def __init__(self, folder: str | None, boot_id: Callable[[], str]) -> None:
        self.effort: Effort = "none"
        self._folder = folder
        self._boot_id = boot_id
        self._unwritten: dict[str, Any] = {}
        self.renew()

    def renew(self) -> None:
        self._spent: dict[RefreshInterval, float] = {}
        self._fresh: dict[str, Fact[Any]] = {}

    def recall(self, name: str) -> Any:
        """Return the cached value, or None if there is none. A value from a file may have any shape."""
        if name in self._unwritten or not self._folder:
            return self._unwritten.get(name)
        with contextlib.suppress(OSError, RecursionError, *BAD_JSON), open(self._path(name), "rb") as stream:
            kept = json.load(stream)
            return kept["value"] if kept["boot"] == self._boot_id() else None
        return None

    def keep(self, name: str, value: Any) -> None:
        self._unwritten[name] = value
        if not self._folder:
            return
        content = json.dumps({"boot": self._boot_id(), "value": value}).encode()
        with contextlib.suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            replace_file(self._path(name), content, sync=False)  # An answer is not used after a reboot.
            del self._unwritten[name]

    def age(self, question: str, stamp: str) -> float:
        return self._kept(question, stamp)[0]

    def answer(self, question: str, refresh: RefreshInterval, stamp: str, ask: Callable[[], Fact[Any]]) -> Fact[Any]:
        """Return the cached answer, or ask again if a new one is due and there is time.

        `stamp` is the content of the files that the answer depends on. If it has changed, the cached answer is
        discarded.
        """
        if question in self._fresh:
            return self._fresh[question]
        age, kept = self._kept(question, stamp)
        # A person waits for a quick reading, so it skips the queries that the timer or `serve` will soon make.
        is_due = self.effort == "all" or age >= refresh.seconds * (2 if self.effort == "quick" else 1)
        if not is_due or self._spent.get(refresh, 0) >= _ALLOWANCES[self.effort]:
            return kept if age < refresh.seconds * _LIFETIME_IN_INTERVALS else Unknown(question, NOT_READ_YET)
        began = now()
        answer = self._fresh[question] = ask()
        self._spent[refresh] = self._spent.get(refresh, 0) + now() - began
        # These failures are not cached, because they are quick to find again.
        if not answer.absent and answer.cause not in (Cause.NEEDS_ROOT, Cause.BUG):
            self.keep(question, {"at": began, "stamp": stamp, "why": answer.why, "answer": answer.or_none()})
        return answer

    def _kept(self, question: str, stamp: str) -> tuple[float, Fact[Any]]:
        with contextlib.suppress(*BAD_JSON):
            kept = self.recall(question)
            if kept["stamp"] == stamp and (age := now() - kept["at"]) >= 0:
                origin = f"{question}, {age / 60:.0f} min ago" if age >= 60 else question
                return age, stored_failure(question, str(kept["why"])) if kept["why"] else Known(kept["answer"], origin)
        return math.inf, Unknown(question, NOT_READ_YET)

    def _path(self, name: str) -> str:
        return f"{self._folder}/kept-{name.replace(' ', '_').replace('/', '.')}.json"
