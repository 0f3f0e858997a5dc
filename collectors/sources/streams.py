"""Reads a file or a pipe once from start to end, decompressing it in bounded memory."""

import io
import itertools
import re
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from hostcheck.collectors.errors import InputError

MAX_XZ_MEMORY = 256 << 20  # `xz -9` needs 65 MiB
_CHUNK = 1 << 18
_HEAD = 512
_GZIP, _XZ, _BZIP2 = b"\x1f\x8b", b"\xfd7zXZ", rb"BZh[1-9](?:1AY&SY|\x17rE8P)"
_NOT_READ = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z"}


class UnreadFormat(InputError):
    """A kind of packed file that hostcheck does not open."""


class _Joined(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(left), len(buffer))
        buffer[:count], self._left = left[:count], left[count:]
        return count


def decompressed(stream: BinaryIO, name: str) -> tuple[bytes, BinaryIO]:
    """The first bytes of the content, and all of it. Reading raises InputError where the compression is damaged."""
    head, content = _peek(stream)
    if kind := _NOT_READ.get(head[:4]):
        raise UnreadFormat(f"{name} is a {kind} file. Unpack it, or give a tar file: plain, gz, bz2 or xz")
    if head.startswith(_GZIP):
        return _peek(_join(_gzip_chunks(content, name)))
    if head.startswith(_XZ):
        return _peek(_join(_xz_chunks(content, name)))
    if is_compressed(head):
        return _peek(_join(_bzip2_chunks(content, name)))
    return head, content


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _XZ)) or (head.startswith(b"BZh") and re.match(_BZIP2, head) is not None)


def _join(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(chunks), _CHUNK)


def _peek(stream: BinaryIO) -> tuple[bytes, BinaryIO]:
    head = stream.read(_HEAD)
    return head, _join(itertools.chain([head], iter(lambda: stream.read(_CHUNK), b"")))


def _gzip_chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=stream) as content:
            yield from iter(lambda: content.read(_CHUNK), b"")
    except EOFError:
        raise InputError(f"{name} is truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file ({error})") from None


def _bzip2_chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    import bz2

    # Not bz2.open, which takes a damaged second stream for the end of the file.
    data = stream.read(_CHUNK)
    try:
        while data:
            data = yield from _one_stream(bz2.BZ2Decompressor(), data, stream, f"{name} is truncated: its bzip2")
    except OSError as error:
        raise InputError(f"{name} is a damaged bzip2 file ({error})") from None


def _xz_chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    import lzma

    # Not lzma.open, which takes as much memory as the file asks for.
    data = stream.read(_CHUNK)
    try:
        while data:
            decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, MAX_XZ_MEMORY)
            data = yield from _one_stream(decoder, data, stream, f"{name} is truncated: its xz")
    except lzma.LZMAError as error:
        raise InputError(f"{name} is a damaged xz file, or needs over {MAX_XZ_MEMORY >> 20} MiB ({error})") from None


def _one_stream(decoder: Any, data: bytes, stream: BinaryIO, truncated: str) -> Generator[bytes, None, bytes]:
    """Returns the start of the next stream, if another follows."""
    yield decoder.decompress(data, _CHUNK)
    while not decoder.eof:
        data = stream.read(_CHUNK) if decoder.needs_input else b""
        if decoder.needs_input and not data:
            raise InputError(f"{truncated} stream ends early")
        yield decoder.decompress(data, _CHUNK)
    return bytes(decoder.unused_data + stream.read(_CHUNK)).lstrip(b"\0")
