"""Loads a tar file into memory, within limits."""

import tarfile
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.trees import MemoryTree

MAX_UNPACKED_BYTES = 4 << 30
MAX_MEMBER_BYTES = 1 << 30
MAX_MEMBERS = 1_000_000
MAX_LOADED_BYTES = 512 << 20
MAX_PATH_LENGTH = 4096
MAX_HEADER_BYTES = 16 << 10  # of one member, with its extended headers
# Some releases of tarfile take quadratic time over an extended header, so only a few members may have a large one.
MAX_LARGE_HEADERS = 16
_LARGE_HEADER_BYTES = 4 << 10
_ENTRY_BYTES = 250  # about what a tree spends on a name, besides its letters
_MAX_TRAILER_BYTES = 16 << 20
_SYSFS_PAGE = 4096


class _Reader:
    """The file object that tarfile reads from. It only moves forward, and limits the size of a member's headers."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._position = 0
        self.header_bytes = 0
        self.last_read = b""

    def take(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        self._position += size
        return data

    def read(self, size: int) -> bytes:
        self.header_bytes += size
        if size < 0 or self.header_bytes > MAX_HEADER_BYTES:
            raise ValueError(f"an extended header is over the limit of {MAX_HEADER_BYTES >> 10} KiB")
        self.last_read = self.take(size)
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if not 0 <= position - self._position <= MAX_MEMBER_BYTES + tarfile.BLOCKSIZE:
            raise ValueError("a member's size is wrong")
        while self._position < position:
            self.take(min(position - self._position, 1 << 20))


def load_archive(stream: BinaryIO, name: str, is_bulk: Callable[[str], bool]) -> MemoryTree:
    """Load a tar stream that is already decompressed. Files for which `is_bulk` is true are listed without content."""
    try:
        tree = _load(_Reader(stream), name, is_bulk)
    except EOFError:
        raise InputError(f"{name} is truncated: the tar archive ends early") from None
    except (tarfile.TarError, ValueError) as error:
        raise InputError(f"{name} is a damaged tar archive: {error}") from None
    stream.read(_MAX_TRAILER_BYTES)  # the checksum of a compressed file is at its end
    return tree


def _members(reader: _Reader) -> Iterator[tarfile.TarInfo]:
    large_headers = 0
    with tarfile.TarFile(fileobj=cast(BinaryIO, reader), encoding="utf-8", errors="replace") as archive:
        # Python 3.10 would seek back before the start of an archive that has no member.
        while archive.offset and (member := archive.next()):
            if member.size < 0:
                raise ValueError("a member's size is negative")
            if reader.header_bytes > _LARGE_HEADER_BYTES:
                large_headers += 1
            if large_headers > MAX_LARGE_HEADERS:
                raise ValueError(f"over {MAX_LARGE_HEADERS} members have a large extended header")
            yield member
            # tarfile would keep every member and every global header in memory.
            archive.members, archive.pax_headers = [], {}  # type: ignore[attr-defined]
            reader.header_bytes = 0
    # tarfile takes a damaged header for the end of the archive.
    if reader.last_read != bytes(tarfile.BLOCKSIZE):
        raise ValueError("a header's checksum or one of its numbers is wrong")


def _load(reader: _Reader, name: str, is_bulk: Callable[[str], bool]) -> MemoryTree:
    tree = MemoryTree()
    unpacked = loaded = 0
    for count, member in enumerate(_members(reader), 1):
        path, folders = _clean(member.name), len(tree.folders)
        # Of a sparse file, such as lastlog, only the stored parts count.
        if member.issparse():
            member.size = sum(max(size, 0) for _, size in cast(list[tuple[int, int]], member.sparse))
        is_wanted = member.isfile() and not member.issparse() and member.size <= MAX_READ_BYTES and not is_bulk(path)
        unpacked += member.size
        loaded += _ENTRY_BYTES + len(path) + len(member.linkname) + (member.size if is_wanted else 0)
        if limit := _limit_passed(member, count, max(unpacked, reader.tell()), loaded):
            raise InputError(f"{name} is over the limit of {limit}")
        if is_wanted:
            tree.add_file(path, _unpadded(path, reader.take(member.size)))
        else:
            _add_without_content(tree, path, member)
        loaded += (len(tree.folders) - folders) * (_ENTRY_BYTES + len(path))
    return tree


def _limit_passed(member: tarfile.TarInfo, count: int, unpacked: int, loaded: int) -> str | None:
    if count > MAX_MEMBERS:
        return f"{MAX_MEMBERS:,} members"
    if len(member.name) > MAX_PATH_LENGTH or len(member.linkname) > MAX_PATH_LENGTH:
        return f"{MAX_PATH_LENGTH:,} characters in a path"
    if member.size > MAX_MEMBER_BYTES:
        return f"{MAX_MEMBER_BYTES >> 30} GiB for one member, at {member.name!r}"
    if unpacked > MAX_UNPACKED_BYTES:
        return f"{MAX_UNPACKED_BYTES >> 30} GiB unpacked"
    if loaded > MAX_LOADED_BYTES:
        return f"{MAX_LOADED_BYTES >> 20} MiB held in memory. Unpack it, and give the folder"
    return None


def _add_without_content(tree: MemoryTree, path: str, member: tarfile.TarInfo) -> None:
    if member.isdir():
        tree.add_folder(path)
    elif member.issym():
        tree.add_link(path, member.linkname)
    elif not member.islnk():
        tree.add_file(path, None if member.size or member.issparse() else b"")
    elif (original := _clean(member.linkname)) in tree.links:
        tree.add_link(path, tree.links[original])
    elif original in tree.files:
        tree.add_file(path, tree.files[original])


def _unpadded(path: str, content: bytes) -> bytes:
    """Remove the zeros that tar adds to a sysfs attribute, which always claims the size of a page."""
    if len(content) == _SYSFS_PAGE and "/sys/" in path and not path.endswith(("/config", "/vpd")):
        return content.rstrip(b"\0")
    return content


def _clean(name: str) -> str:
    path = "/" + name.removeprefix("./").removesuffix("/")
    if "/." in path or "//" in path or path == "/":
        return "".join(f"/{part}" for part in name.split("/") if part not in ("", ".", ".."))
    return path
