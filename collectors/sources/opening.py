"""Turns the argument of `--from` into a capture."""

import io
import os
import sys
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.trees import FolderTree, Tree

CAPTURE_ENTRIES = frozenset({"capture.json", "commands", "proc", "sys"})


def open_capture(path: str) -> Capture:
    """A folder, a tar file, tools' output as text, or `-` for standard input."""
    name = "standard input" if path == "-" else path
    try:
        if path == "-":
            tree = _load(io.BytesIO(sys.stdin.buffer.read()), name)
        elif os.path.isdir(path):
            tree = _folder(path)
        else:
            with open(path, "rb") as stream:
                tree = _load(stream if stream.seekable() else io.BytesIO(stream.read()), name)
        if not CAPTURE_ENTRIES.intersection(tree.entries("")):
            raise InputError(f"{name} is not a capture: it has no sys/, proc/, commands/ or capture.json")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    return Capture(tree, name)


def _folder(path: str) -> Tree:
    entries = os.listdir(path)
    if len(entries) == 1 and entries[0] not in CAPTURE_ENTRIES:
        inner = os.path.join(path, entries[0])
        if os.path.isdir(inner) and not os.path.islink(inner):
            return FolderTree(inner)
    return FolderTree(path)


def _load(stream: BinaryIO, name: str) -> Tree:
    head = stream.read(512)
    stream.seek(0)
    if head.startswith((b"\x1f\x8b", b"\xfd7zXZ")) or head[257:262] == b"ustar":
        from hostcheck.collectors.sources.archive import load_archive

        return load_archive(stream, name)
    from hostcheck.collectors.sources.paste import load_paste

    return load_paste(stream, name)
