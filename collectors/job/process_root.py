"""Reads the file system as one process sees it."""

import functools
import itertools
from collections.abc import Callable
from typing import TypeVar

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.sources.base import Filter, Source, follow_links
from hostcheck.collectors.sources.elf import Constant

T = TypeVar("T")

_MAX_LOOKUPS = 256


class ProcessRoot:
    def __init__(self, source: Source, prefix: str = "") -> None:
        self._source = source
        self.prefix = prefix  # "/proc/PID/root", or empty for hostcheck's own
        self._link = functools.cache(lambda part: source.link(prefix + part).or_none())

    def text(self, path: str, keep: Filter, limit: int) -> Fact[str]:
        """Return a file's text. The fact is unknown if the file is larger than `limit`."""
        if path == "/dev/null":  # the usual way to name no file
            return Known("", path).map(keep)
        return self._outside(path, lambda place: self._source.whole_text(place, keep, limit))

    def constant(self, library: str, constant: Constant) -> Fact[str]:
        return self._outside(library, lambda place: self._source.constant(place, constant))

    def exists(self, path: str) -> Fact[bool]:
        return self._outside(path, self._source.exists)

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        return self._outside(path, lambda place: self._source.listing(place, keep))

    def real_path(self, path: str) -> str:
        return self._resolved(path) or path

    def _resolved(self, path: str) -> str | None:
        """Return the path with its links resolved, or None if they form a loop or too long a chain."""
        lookups = itertools.count()

        def link(part: str) -> str | None:
            if next(lookups) > _MAX_LOOKUPS:
                raise OSError
            return self._link(part)

        try:
            return follow_links(path, link)
        except OSError:
            return None

    def _outside(self, path: str, look: Callable[[str], Fact[T]]) -> Fact[T]:
        if not self.prefix:
            return look(f"/{path.lstrip('/')}")
        # The kernel would follow a container's absolute links into our root, not the container's.
        real = self._resolved(path)
        return Unknown(path[:200], "too many folders or links on the way") if real is None else look(self.prefix + real)
