"""A source that chooses another source for each path."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import MAX_READ_BYTES, Budget, Filter, Output, Source
from hostcheck.collectors.sources.elf import Constant
from hostcheck.collectors.sources.query import Query

T = TypeVar("T")


class Routed(Source):
    """Sends file reads to the source that `_route` chooses. Commands and queries go to the host."""

    def __init__(self, host: Source) -> None:
        self._host = host
        self.live = host.live

    @abstractmethod
    def _route(self, path: str) -> tuple[Source, str]:
        """Return the source that has this file, and the file's path in that source."""

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        source, place = self._route(path)
        return source.read(place, limit)

    def text(self, path: str, keep: Filter | None = None, limit: int = MAX_READ_BYTES) -> Fact[str]:
        source, place = self._route(path)
        return source.text(place, keep, limit)

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        source, place = self._route(path)
        return source.constant(place, constant)

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        source, place = self._route(path)
        return source.listing(place, keep)

    def link(self, path: str) -> Fact[str]:
        source, place = self._route(path)
        return source.link(place)

    def exists(self, path: str) -> Fact[bool]:
        source, place = self._route(path)
        return source.exists(place)

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        return self._host.command(*argv, keep=keep)

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        return self._host.query(query, *arguments)

    def query_part(self, query: Query, keep: Callable[[Any], Any], *arguments: str) -> Fact[Any]:
        return self._host.query_part(query, keep, *arguments)

    def not_recorded(self, kind: str, names: Collection[str]) -> frozenset[str]:
        return self._host.not_recorded(kind, names)

    def answer_age(self, query: Query, *arguments: str) -> float:
        return self._host.answer_age(query, *arguments)

    def stored_commands(self) -> list[str]:
        return self._host.stored_commands()

    def unrecorded(self) -> Source:
        return self._host.unrecorded()

    def budgeted(self, budget: Budget, owner: str) -> Source:
        return self._host.budgeted(budget, owner)

    def spent(self, budget: Budget, owner: str) -> float:
        return self._host.spent(budget, owner)

    def start(self, collect: Callable[[], T]) -> Callable[[], T]:
        return self._host.start(collect)
