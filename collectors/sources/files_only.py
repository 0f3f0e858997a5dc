"""The live host with no tool run and no question asked of a driver, for what every rank does at once."""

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
