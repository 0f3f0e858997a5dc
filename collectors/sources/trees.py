"""Holds a capture's files in a folder or in memory. The caller resolves links before it passes a path."""

import errno
import os
import stat
from typing import Protocol

from hostcheck.collectors.sources.base import MAX_READ_BYTES


class Tree(Protocol):
    """The files of a capture. Methods raise OSError, as a file system would."""

    def readlink(self, path: str) -> str | None: ...
    def read(self, path: str, limit: int) -> bytes:
        """Return the first `limit` bytes of a file. Raises ELOOP if the path is a link."""

    def entries(self, path: str) -> list[str]: ...
    def exists(self, path: str) -> bool: ...


def _refuse_past_limit(size: int, limit: int) -> None:
    """Raise OSError if the caller asked for a whole file that is too large.

    A limit below the maximum asks only for the start of the file.
    """
    if size > limit >= MAX_READ_BYTES:
        raise OSError(errno.EFBIG, "too large to load")


def read_up_to(descriptor: int, limit: int) -> bytes:
    """Read up to `limit` bytes and close the file.

    Files in sysfs and procfs have no true size, and may come a page at a time.
    """
    try:
        chunks, left = [], limit
        while left > 0 and (chunk := os.read(descriptor, min(left, 1 << 16))):
            chunks.append(chunk)
            left -= len(chunk)
        if not left and limit >= MAX_READ_BYTES:
            _refuse_past_limit(limit + len(os.read(descriptor, 1)), limit)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


class FolderTree:
    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root).rstrip("/")

    def readlink(self, path: str) -> str | None:
        try:
            return os.readlink(self._root + path)
        except (OSError, ValueError):
            return None

    def read(self, path: str, limit: int) -> bytes:
        # Looked at before it is opened: opening a device node or a pipe would reach outside the capture.
        status = os.lstat(path := self._root + path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.ELOOP if stat.S_ISLNK(status.st_mode) else errno.EINVAL, "not a regular file")
        _refuse_past_limit(status.st_size, limit)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            return os.read(descriptor, min(limit, status.st_size))
        finally:
            os.close(descriptor)

    def entries(self, path: str) -> list[str]:
        return os.listdir(self._root + path or "/")

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._root + path or "/")


class MemoryTree:
    """A tree in memory. `files` maps a path to its content, or to None if the file was too large to load."""

    def __init__(self) -> None:
        self.files: dict[str, bytes | None] = {}
        self.links: dict[str, str] = {}
        self.folders: dict[str, set[str]] = {"": set()}

    def add_file(self, path: str, content: bytes | None) -> None:
        self._enter(path)
        self.files[path] = content

    def add_link(self, path: str, target: str) -> None:
        self._enter(path)
        self.links[path] = target

    def add_folder(self, path: str) -> None:
        self._enter(path)
        self.folders.setdefault(path, set())

    def _enter(self, path: str) -> None:
        while path:
            path, _, name = path.rpartition("/")
            is_new = path not in self.folders
            self.folders.setdefault(path, set()).add(name)
            if not is_new:
                return

    def readlink(self, path: str) -> str | None:
        return self.links.get(path)

    def read(self, path: str, limit: int) -> bytes:
        if path in self.links:
            raise OSError(errno.ELOOP, "is a link")
        if path not in self.files:
            raise OSError(errno.EISDIR, "is a folder") if path in self.folders else OSError(errno.ENOENT, "")
        if (content := self.files[path]) is None:
            raise OSError(errno.EFBIG, "too large to load")
        _refuse_past_limit(len(content), limit)
        return content[:limit]

    def entries(self, path: str) -> list[str]:
        if path not in self.folders:
            raise OSError(errno.ENOENT, "")
        return list(self.folders[path])

    def exists(self, path: str) -> bool:
        return path in self.files or path in self.folders or path in self.links
