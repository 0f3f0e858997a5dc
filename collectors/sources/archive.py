"""Loads a tar file into memory, within limits."""

import lzma
import tarfile
import zlib
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.opening import CAPTURE_ENTRIES
from hostcheck.collectors.sources.trees import MemoryTree


def load_archive(stream: BinaryIO, name: str) -> MemoryTree:
    files: dict[str, bytes | None] = {}
    members = []
    try:
        with tarfile.open(fileobj=stream, mode="r:*") as archive:
            for member in archive:
                path = _clean(member.name)
                members.append((path, member))
                if member.isfile():
                    content = archive.extractfile(member) if member.size <= MAX_READ_BYTES else None
                    files[path] = content.read() if content else None
                elif member.islnk():
                    files[path] = files.get(_clean(member.linkname))
    except (tarfile.TarError, EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{name} is a damaged or truncated archive ({error})") from None
    tops = {path.split("/")[1] for path, _ in members if path}
    wrapper = f"/{tops.pop()}" if len(tops) == 1 and not tops & CAPTURE_ENTRIES else ""
    tree = MemoryTree()
    for path, member in members:
        if member.issym():
            tree.add_link(path.removeprefix(wrapper), member.linkname)
        elif member.isdir():
            tree.add_folder(path.removeprefix(wrapper))
        else:
            tree.add_file(path.removeprefix(wrapper), files.get(path, b""))
    return tree


def _clean(name: str) -> str:
    return "".join(f"/{part}" for part in name.split("/") if part not in ("", ".", ".."))
