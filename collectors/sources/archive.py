"""Loads a tar file into memory, within limits."""

from collections.abc import Callable
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources import tar_headers as tar
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.trees import MemoryTree

MAX_UNPACKED_BYTES = 4 << 30
MAX_MEMBER_BYTES = 1 << 30
MAX_MEMBERS = 1_000_000
MAX_LOADED_BYTES = 512 << 20
MAX_PATH_LENGTH = 4096
_ENTRY_BYTES = 250  # about what a tree spends on a name, besides its letters
_MAX_TRAILER_BYTES = 16 << 20
_SYSFS_PAGE = 4096


def load_archive(stream: BinaryIO, name: str, is_bulk: Callable[[str], bool]) -> MemoryTree:
    """`stream` is the tar itself, decompressed. The content of a path that `is_bulk` is left out."""
    try:
        tree = _load(stream, name, is_bulk)
    except EOFError:
        raise InputError(f"{name} is truncated: the tar archive ends early") from None
    except ValueError as error:
        raise InputError(f"{name} is a damaged tar archive: {error}") from None
    stream.read(_MAX_TRAILER_BYTES)  # the checksum of a compressed file is at its end
    return tree


def _load(stream: BinaryIO, name: str, is_bulk: Callable[[str], bool]) -> MemoryTree:
    tree = MemoryTree()
    unpacked = loaded = 0
    for count, member in enumerate(tar.members(stream), 1):
        path, folders = _clean(member.name), len(tree.folders)
        is_wanted = member.kind in tar.FILES and member.size <= MAX_READ_BYTES and not is_bulk(path)
        unpacked += member.size
        loaded += _ENTRY_BYTES + len(path) + len(member.target) + (member.size if is_wanted else 0)
        if limit := _limit_passed(member, count, unpacked, loaded):
            raise InputError(f"{name} is over the limit of {limit}")
        if is_wanted:
            tree.add_file(path, _unpadded(path, tar.read_content(stream, member.size)))
        else:
            tar.skip_content(stream, member.size)
            _add_without_content(tree, path, member)
        loaded += (len(tree.folders) - folders) * (_ENTRY_BYTES + len(path))
    return tree


def _limit_passed(member: tar.TarEntry, count: int, unpacked: int, loaded: int) -> str | None:
    if count > MAX_MEMBERS:
        return f"{MAX_MEMBERS:,} members"
    if len(member.name) > MAX_PATH_LENGTH or len(member.target) > MAX_PATH_LENGTH:
        return f"{MAX_PATH_LENGTH:,} characters in a path"
    if member.size > MAX_MEMBER_BYTES:
        return f"{MAX_MEMBER_BYTES >> 30} GiB for one member, at {member.name!r}"
    if unpacked > MAX_UNPACKED_BYTES:
        return f"{MAX_UNPACKED_BYTES >> 30} GiB unpacked"
    if loaded > MAX_LOADED_BYTES:
        return f"{MAX_LOADED_BYTES >> 20} MiB held in memory. Unpack it, and give the folder"
    return None


def _add_without_content(tree: MemoryTree, path: str, member: tar.TarEntry) -> None:
    if member.kind == tar.FOLDER:
        tree.add_folder(path)
    elif member.kind == tar.SYMLINK:
        tree.add_link(path, member.target)
    elif member.kind != tar.HARD_LINK:
        tree.add_file(path, None if member.size or member.kind == tar.SPARSE else b"")
    elif (original := _clean(member.target)) in tree.links:
        tree.add_link(path, tree.links[original])
    elif original in tree.files:
        tree.add_file(path, tree.files[original])


def _unpadded(path: str, content: bytes) -> bytes:
    """sysfs gives each attribute the size of a page, and tar makes up the difference with zeros."""
    if len(content) == _SYSFS_PAGE and "/sys/" in path and not path.endswith(("/config", "/vpd")):
        return content.rstrip(b"\0")
    return content


def _clean(name: str) -> str:
    path = "/" + name.removeprefix("./").removesuffix("/")
    if "/." in path or "//" in path or path == "/":
        return "".join(f"/{part}" for part in name.split("/") if part not in ("", ".", ".."))
    return path
