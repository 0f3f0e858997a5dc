"""Reads a host from a capture. No link or path can lead out of the capture."""

import errno
import functools
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Absent, Cause, Fact, Known, Unknown
from hostcheck.collectors.sources import manifest, migration
from hostcheck.collectors.sources.base import (
    MAX_READ_BYTES,
    Filter,
    Output,
    Source,
    command_file,
    failure,
    follow_links,
    query_file,
    stored_failure,
)
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.trees import Tree

T = TypeVar("T")


class Capture(Source):
    """A stored host. A capture of an older format is read as if it had the current one."""

    def __init__(self, tree: Tree, name: str) -> None:
        self.name = name
        self._tree = tree
        self._migrated: Mapping[str, bytes] = {}
        self.renew()
        try:
            self.manifest = manifest.parse_manifest(self._read(manifest.PATH, MAX_READ_BYTES), name)
        except FileNotFoundError:
            self.manifest = manifest.Manifest(format=1)
        except OSError as error:
            raise InputError(f"{name}: cannot read capture.json: {error.strerror}") from None
        if self.manifest.format == 1:
            self.manifest, self._migrated = migration.from_format_1(self, self.manifest, self._query_files())

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        return self._look("read", path, self._read, path, limit)

    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        recorded = self.manifest.listings

        def names() -> list[str]:
            if recorded is None or path == "/commands":
                return self._tree.entries(self._real_folder(path))
            if path not in recorded:
                raise FileNotFoundError(errno.ENOENT, "")
            return recorded[path]

        return self._look("list", path, lambda: sorted(filter(keep, names())))

    def link(self, path: str) -> Fact[str]:
        def target() -> str:
            if (found := self._readlink(self._in_real_folder(path))) is None:
                raise FileNotFoundError(errno.ENOENT, "")
            return found

        return self._look("link", path, target)

    def exists(self, path: str) -> Fact[bool]:
        def found() -> bool:
            if not self._tree.exists(self._real_folder(path)):
                raise FileNotFoundError(errno.ENOENT, "")
            return True

        return self._look("stat", path, found).if_absent(False)

    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        path, origin = command_file(argv), " ".join(argv)
        if f"run {path}" in self.manifest.misses:
            return self._miss(f"run {path}", origin)
        # A capture that was put together by hand may have been through an editor.
        text = self.read(path).map(lambda data: data.decode("utf-8-sig", "replace")).map(keep or str)
        error, status = self.text(f"{path}.err"), self.attribute(f"{path}.status")
        if not text.known and not text.absent and text.cause is not Cause.NOT_CAPTURED:
            return Unknown(origin, text.cause or text.why)
        if not text.known and not error.known:
            return Unknown(origin, Cause.NOT_CAPTURED)
        # An error text with no status still means that the tool failed.
        code = status.map(int).or_none() if status.known else int(bool(error.or_none()) and not text.or_none())
        return Known(Output(text.assuming(""), error.assuming(""), code), origin)

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        path, origin = query_file(query.name, arguments), " ".join((query.name, *arguments))
        if f"ask {path}" in self.manifest.misses:
            return self._miss(f"ask {path}", origin)
        try:
            return Known(json.loads(self._read(path, MAX_READ_BYTES)), origin)
        except OSError as error:
            return failure(origin, error) if error.errno == errno.EFBIG else Unknown(origin, Cause.NOT_CAPTURED)
        except (ValueError, RecursionError):
            return Unknown(origin, Cause.MALFORMED)

    def not_recorded(self, kind: str, names: Collection[str]) -> frozenset[str]:
        if self.manifest.kept is None:
            return frozenset()
        kept = self.manifest.kept.get(kind, [])
        prefixes = tuple(name[:-1] for name in kept if name.endswith("*"))
        return frozenset(name for name in names if name not in kept and not name.startswith(prefixes))

    def renew(self) -> None:
        self._real_folders = {"": ""}
        self._readlink = functools.cache(self._tree.readlink)

    def hostname(self) -> Fact[str]:
        return Known(self.manifest.hostname, manifest.PATH) if self.manifest.hostname else super().hostname()

    def _query_files(self) -> list[str]:
        try:
            return self._tree.entries(self._real_folder("/queries"))
        except OSError:
            return []

    def _look(self, operation: str, path: str, fetch: Callable[..., T], *arguments: object) -> Fact[T]:
        if self.manifest.misses and f"{operation} {path}" in self.manifest.misses:
            return self._miss(f"{operation} {path}", path)
        try:
            return Known(fetch(*arguments), path)
        except OSError as error:
            missed = failure(path, error)
            return Unknown(path, Cause.NOT_CAPTURED) if missed.absent and not self.manifest.complete else missed
        except ValueError:
            return Unknown(path, "not a valid path")

    def _miss(self, key: str, origin: str) -> Fact[Any]:
        why = self.manifest.misses[key]
        return Absent(origin) if why is None else stored_failure(origin, why)

    def _read(self, path: str, limit: int) -> bytes:
        if path in self._migrated:
            return self._migrated[path][:limit]
        try:
            return self._tree.read(self._in_real_folder(path), limit)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
        return self._tree.read(self._real_folder(path), limit)

    def _in_real_folder(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        if name in ("", ".", ".."):
            return self._real_folder(path)
        return f"{self._real_folders.get(folder) or self._real_folder(folder)}/{name}"

    def _real_folder(self, path: str) -> str:
        if (real := self._real_folders.get(path)) is None:
            parent, _, name = path.rpartition("/")
            is_deep = parent not in self._real_folders and parent.count("/") > 100  # too deep to recurse
            start = follow_links(parent, self._readlink) if is_deep else self._real_folder(parent)
            real = self._real_folders[path] = follow_links(name, self._readlink, start)
        return real
