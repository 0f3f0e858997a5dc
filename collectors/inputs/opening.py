"""Turns the arguments of `--from` into a capture."""

import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from hostcheck.collectors.errors import InputError, IsAReport
from hostcheck.collectors.inputs import sos
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.collectors.sources.streams import decompressed, is_tar
from hostcheck.collectors.sources.trees import FolderTree, Tree

if TYPE_CHECKING:
    from hostcheck.collectors.inputs.paste_capture import Paste

CAPTURE_ENTRIES = frozenset({"capture.json", "commands", "proc", "sys", sos.FOLDER})
# This matches the start of a report, as hostcheck writes it or with its keys sorted.
_REPORT_START = r'"schema":[^"]*"version"|"checks":[^"]*"(?:explained_by|gaps|reason|result|rule)"'
_MOST_REPORT_BYTES = 256 << 20


def open_capture(paths: str | Sequence[str]) -> Capture:
    """Open one capture or sos report, packed or not, or else one host's texts and folders of them.

    `-` is standard input.
    """
    if isinstance(paths, str):
        paths = [paths]
    names = {path: "standard input" if path == "-" else path for path in paths}
    pastes: list[Paste] = []
    for path, name in names.items():
        try:
            opened = _open(path, name)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        if isinstance(opened, list):
            pastes += opened
        elif len(names) > 1:
            raise InputError(f"{name} is a whole capture, so give it alone. Only the outputs of tools can be combined")
        else:
            return opened
    from hostcheck.collectors.inputs.paste_capture import capture_of

    return Capture(capture_of(pastes), ", ".join(names.values()))


def _open(path: str, name: str) -> "Capture | list[Paste]":
    if path == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed")
        return _load(sys.stdin.buffer, name)
    if os.path.isdir(path):
        return _open_tree(FolderTree(path), name)
    with open(path, "rb") as stream:
        return _load(stream, name)


def _load(stream: BinaryIO, name: str) -> "Capture | list[Paste]":
    head, content = decompressed(stream, name)
    if is_tar(head):
        from hostcheck.collectors.sources.archive import load_archive

        return _open_tree(load_archive(content, name, sos.is_bulk), name)
    if re.search(_REPORT_START, decode_text(head)):
        raise IsAReport(name, content.read(_MOST_REPORT_BYTES))
    from hostcheck.collectors.inputs.paste import read_paste

    return [read_paste(content, name)]


def _open_tree(tree: Tree, name: str) -> "Capture | list[Paste]":
    tree = _unwrapped(tree)
    entries = tree.entries("")
    if CAPTURE_ENTRIES.intersection(entries):
        return Capture(sos.SosTree(tree, name) if sos.FOLDER in entries else tree, name)
    from hostcheck.collectors.inputs.paste_folder import read_folder

    return read_folder(tree, name)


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
