"""A live source that runs no tool and asks no driver. It is cheap enough for every rank to use at once."""

from typing import Any

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.sources.base import Filter, Output
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.collectors.sources.query import Query


class FilesOnly(LiveSource):
    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        return Unknown(argv[0], "not run")

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        return Unknown(query.name, "not asked")
