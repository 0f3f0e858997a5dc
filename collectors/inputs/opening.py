"""Turns the argument of `--from` into a capture."""

import os
import sys
from collections.abc import Sequence
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs import sos
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.streams import decompressed
from hostcheck.collectors.sources.trees import FolderTree, Tree

CAPTURE_ENTRIES = frozenset({"capture.json", "commands", "proc", "sys", sos.FOLDER})


def open_capture(paths: str | Sequence[str]) -> Capture:
    """A folder, a tar file, a sos report, tools' output as text, or `-` for standard input."""
    path = paths if isinstance(paths, str) else paths[-1]
    name = "standard input" if path == "-" else path
    try:
        tree = _unwrapped(_open(path, name))
        entries = tree.entries("")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    if not CAPTURE_ENTRIES.intersection(entries):
        raise InputError(f"{name} is not a capture: it has no sys/, proc/, commands/ or capture.json")
    return Capture(sos.SosTree(tree, name) if sos.FOLDER in entries else tree, name)


def _open(path: str, name: str) -> Tree:
    if path == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed")
        return _load(sys.stdin.buffer, name)
    if os.path.isdir(path):
        return FolderTree(path)
    with open(path, "rb") as stream:
        return _load(stream, name)


def _load(stream: BinaryIO, name: str) -> Tree:
    head, content = decompressed(stream, name)
    if head[257:262] == b"ustar":
        from hostcheck.collectors.sources.archive import load_archive

        return load_archive(content, name, sos.is_bulk)
    from hostcheck.collectors.inputs.paste import load_paste

    return load_paste(content, name)


def _unwrapped(tree: Tree) -> Tree:
    # macOS leaves hidden files beside the wrapper folder.
    entries = [entry for entry in tree.entries("") if not entry.startswith(".") and entry != "__MACOSX"]
    if len(entries) != 1 or entries[0] in CAPTURE_ENTRIES or tree.readlink(f"/{entries[0]}") is not None:
        return tree
    try:
        tree.entries(f"/{entries[0]}")
    except (NotADirectoryError, FileNotFoundError):
        return tree
    return _Subtree(tree, f"/{entries[0]}")


class _Subtree:
    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree = tree
        self._folder = folder

    def readlink(self, path: str) -> str | None:
        return self._tree.readlink(self._folder + path)

    def read(self, path: str, limit: int) -> bytes:
        return self._tree.read(self._folder + path, limit)

    def entries(self, path: str) -> list[str]:
        return self._tree.entries(self._folder + path)

    def exists(self, path: str) -> bool:
        return self._tree.exists(self._folder + path)
