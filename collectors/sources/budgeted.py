"""Reads users' processes on a live host within a budget of time and memory. Nothing is cached."""

import copy
import os
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.sources.base import MAX_READ_BYTES, Budget, Filter, Output, Source, User, read_link
from hostcheck.collectors.sources.elf import Constant
from hostcheck.collectors.sources.pod_sysfs import PodSysfs
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.trees import read_up_to
from hostcheck.collectors.sources.user_files import UserFiles, list_up_to

T = TypeVar("T")

CUT_OFF = "reading the processes took more than its share of time or memory"
TASK_SHARE = 0.2  # of the deadline, for one process
_MAX_ENTRIES = 1 << 16
_BYTES_PER_ENTRY = 100


class GuardedCall(Protocol):
    """Makes a call that may hang. While a call on a resource hangs, no other call is made on that resource."""

    def __call__(self, origin: str, resource: str, fetch: Callable[[], T], /) -> Fact[T]: ...


class Ledger:
    """Tracks how much of one budget each owner has used in one reading of the host."""

    def __init__(self, budget: Budget, deadline: float) -> None:
        self._deadline, self._ends = deadline, time.monotonic() + deadline
        self._all_seconds, self._all_bytes = deadline * budget.share_of_deadline, budget.max_bytes
        self._seconds_left, self._bytes_left = self._all_seconds, self._all_bytes
        self._by_owner: dict[str, tuple[float, int]] = {}

    def charge(self, owner: str, seconds: float = 0, size: int = 0) -> None:
        before = self._by_owner.get(owner, (0, 0))
        self._by_owner[owner] = before[0] + seconds, before[1] + size
        self._seconds_left -= seconds
        self._bytes_left -= size

    def spent(self, owner: str) -> float:
        seconds, size = self._by_owner.get(owner, (0, 0))
        return max(seconds / self._all_seconds, size / self._all_bytes)

    def allows(self, task_began: float, now: float) -> bool:
        """Return whether a task may go on. The deadline is checked too, because a call that hangs is never charged."""
        is_in_time = now < min(self._ends, task_began + self._deadline * TASK_SHARE)
        return is_in_time and self._seconds_left > 0 and self._bytes_left > 0


class BudgetedSource(Source):
    """Reads the live host for one task on one owner's processes. Once the budget is used up, every fact is unknown."""

    live = True

    def __init__(
        self, host: Source, attempt: GuardedCall, place: Callable[[str], str], ledger: Ledger, owner: str
    ) -> None:
        self._host, self._attempt, self._place = host, attempt, place
        self._ledger, self._owner = ledger, owner
        self._began = time.monotonic()
        self._charged_until = [self._began]  # shared with its copies
        self._files: UserFiles | PodSysfs | None = None
        self._prefix = ""

    def as_user(self, root: str, user: User) -> Source:
        view = copy.copy(self)
        view._prefix, view._files = root, UserFiles(self._place(root), user)
        return view

    def in_sysfs_of(self, pid: int) -> Source:
        view = copy.copy(self)
        view._prefix = f"/proc/{pid}/root"
        view._files = PodSysfs(self._place(view._prefix), pid)
        return view

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        if files := self._files_for(path):
            return self._ask(path, lambda: files.read(path.removeprefix(self._prefix), limit))
        return self._ask(path, lambda: read_up_to(os.open(self._place(path), os.O_RDONLY | os.O_NOCTTY), limit))

    def text(self, path: str, keep: Filter | None = None, limit: int = MAX_READ_BYTES) -> Fact[str]:
        text = super().text(path, keep, limit)
        self._ledger.charge(self._owner, size=len(text.assuming("")))
        return text

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        if isinstance(files := self._files_for(path), UserFiles):
            return self._ask(path, lambda: files.constant(path.removeprefix(self._prefix), constant))
        return Unknown(path, "a job's library is read only with its permissions")

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        if files := self._files_for(path):
            names = self._ask(path, lambda: files.entries(path.removeprefix(self._prefix), _MAX_ENTRIES))
        else:
            names = self._ask(path, lambda: list_up_to(self._place(path), _MAX_ENTRIES))
        kept = names.map(lambda found: sorted(filter(keep, found)))
        self._ledger.charge(self._owner, size=_BYTES_PER_ENTRY * len(kept.assuming(())))
        return kept

    def link(self, path: str) -> Fact[str]:
        if files := self._files_for(path):
            return self._ask(path, lambda: files.readlink(path.removeprefix(self._prefix)))
        return self._ask(path, lambda: read_link(self._place(path)))

    def exists(self, path: str) -> Fact[bool]:
        if files := self._files_for(path):
            return self._ask(path, lambda: files.exists(path.removeprefix(self._prefix))).if_absent(False)
        return self._ask(path, lambda: bool(os.stat(self._place(path)))).if_absent(False)

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        return Unknown(argv[0], "not run")

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        return self._timed(query.name, lambda: self._host.query(query, *arguments))

    def _files_for(self, path: str) -> UserFiles | PodSysfs | None:
        return self._files if f"{path}/".startswith(f"{self._prefix}/") else None

    def _ask(self, path: str, fetch: Callable[[], T]) -> Fact[T]:
        return self._timed(path, lambda: self._attempt(path, self._owner, fetch))

    def _timed(self, origin: str, ask: Callable[[], Fact[T]]) -> Fact[T]:
        if not self._ledger.allows(self._began, time.monotonic()):
            return Unknown(origin, CUT_OFF)
        answer, now = ask(), time.monotonic()
        self._ledger.charge(self._owner, seconds=now - self._charged_until[0])
        self._charged_until[0] = now
        return answer
