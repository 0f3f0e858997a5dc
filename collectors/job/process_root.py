"""The file system as one process sees it."""

from collections.abc import Callable

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import Filter, Source, follow_links


class ProcessRoot:
    def __init__(self, source: Source, prefix: str = "") -> None:
        self._source = source
        self.prefix = prefix  # "/proc/PID/root" in a container, else empty

    def text(self, path: str, keep: Filter | None = None) -> Fact[str]:
        return self._source.text(self._outside(path), keep)

    def exists(self, path: str) -> Fact[bool]:
        return self._source.exists(self._outside(path))

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        return self._source.listing(self._outside(path), keep)

    def real_path(self, path: str) -> str:
        try:
            return follow_links(path, lambda step: self._source.link(self.prefix + step).or_none())
        except OSError:
            return path

    def _outside(self, path: str) -> str:
        # The kernel would follow a container's absolute links into our root, not the container's.
        return self.prefix + self.real_path(path) if self.prefix else f"/{path.lstrip('/')}"
