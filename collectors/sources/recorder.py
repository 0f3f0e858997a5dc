"""Records another source's answers for a snapshot, while passing them on."""

import copy
import json
import re
import threading
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import (
    MAX_READ_BYTES,
    Budget,
    Filter,
    Output,
    Source,
    User,
    command_file,
    follow_links,
    query_file,
)
from hostcheck.collectors.sources.elf import Constant
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.trees import MemoryTree

T = TypeVar("T")

# The kernel does not follow these links by their text, so a snapshot has them as folders.
_MAGIC_LINK = re.compile(r"/proc/(self|\w+/root)")


class Recorder(Source):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._present: set[str] = set()
        self._tree = MemoryTree()
        self.live = source.live
        self.listings: dict[str, list[str]] = {}
        self.misses: dict[str, str | None] = {}
        self.kept: dict[str, list[str]] = {}

    def tree(self) -> MemoryTree:
        for path in sorted(self._present, reverse=True):
            if not self._tree.exists(path):
                self._tree.add_file(path, b"")
        return self._tree

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        return self._note(f"read {path}", self._source.read(path, limit), lambda data: self._store(path, data))

    def text(self, path: str, keep: Filter | None = None, limit: int = MAX_READ_BYTES) -> Fact[str]:
        text = self._source.text(path, keep, limit)
        return self._note(f"read {path}", text, lambda kept: self._store(path, kept.encode()))

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        text = self._source.constant(path, constant)
        return self._note(f"read {path}", text, lambda found: self._store(path, found.encode()))

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        def store(names: list[str]) -> None:
            self.listings[path] = sorted({*names, *self.listings.get(path, ())})

        return self._note(f"list {path}", self._source.listing(path, keep), store)

    def link(self, path: str) -> Fact[str]:
        def store(target: str) -> None:
            folder, _, name = path.rpartition("/")
            real = f"{self._real(folder)}/{name}"
            with self._lock:
                self._tree.add_link(real, target)

        return self._note(f"link {path}", self._source.link(path), store)

    def exists(self, path: str) -> Fact[bool]:
        def store(found: bool) -> None:
            if found:
                self._present.add(self._real(path))
            else:
                self.misses[f"stat {path}"] = None

        return self._note(f"stat {path}", self._source.exists(path), store)

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        path = command_file(argv)

        def store(output: Output) -> None:
            self._put(path, output.text.encode())
            if output.status != 0:
                self._put(f"{path}.err", output.error.encode())
                self._put(f"{path}.status", b"none" if output.status is None else b"%d" % output.status)

        return self._note(f"run {path}", self._source.command(*argv, keep=keep), store)

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        return self._note_answer(query_file(query.name, arguments), self._source.query(query, *arguments))

    def query_part(self, query: Query, keep: Callable[[Any], Any], *arguments: str) -> Fact[Any]:
        return self._note_answer(query_file(query.name, arguments), self._source.query_part(query, keep, *arguments))

    def not_recorded(self, kind: str, names: Collection[str]) -> frozenset[str]:
        missing = self._source.not_recorded(kind, names)
        with self._lock:
            self.kept[kind] = sorted({*self.kept.get(kind, ()), *names} - missing)
        return missing

    def stored_commands(self) -> list[str]:
        return self._source.stored_commands()

    def unrecorded(self) -> Source:
        return self._source

    def start(self, collect: Callable[[], T]) -> Callable[[], T]:
        return self._source.start(collect)

    def budgeted(self, budget: Budget, owner: str) -> Source:
        return self._recording(self._source.budgeted(budget, owner))

    def spent(self, budget: Budget, owner: str) -> float:
        return self._source.spent(budget, owner)

    def as_user(self, root: str, user: User) -> Source:
        return self._recording(self._source.as_user(root, user))

    def in_sysfs_of(self, pid: int) -> Source:
        return self._recording(self._source.in_sysfs_of(pid))

    def _recording(self, source: Source) -> Source:
        """Return a recorder of another source that writes into the same snapshot."""
        view = copy.copy(self)
        view._source = source
        return view

    def _note_answer(self, path: str, answer: Fact[Any]) -> Fact[Any]:
        return self._note(f"ask {path}", answer, lambda value: self._put(path, json.dumps(value).encode()))

    def _note(self, key: str, fact: Fact[T], store: Callable[[T], None]) -> Fact[T]:
        if fact.known:
            store(fact.value)
        else:
            self.misses[key] = None if fact.absent else fact.why
        return fact

    def _store(self, path: str, content: bytes) -> None:
        self._put(self._real(path), content)

    def _put(self, path: str, content: bytes) -> None:
        with self._lock:
            if len(content) >= len(self._tree.files.get(path) or b""):
                self._tree.add_file(path, content)

    def _real(self, path: str) -> str:
        """Return the path with its links resolved, and record each of those links."""

        def readlink(part: str) -> str | None:
            target = None if _MAGIC_LINK.fullmatch(part) else self._source.link(part).or_none()
            if target is not None:
                with self._lock:
                    self._tree.add_link(part, target)
            return target

        return follow_links(path, readlink)
