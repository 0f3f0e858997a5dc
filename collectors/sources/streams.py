"""Reads a file or a pipe once from start to end, decompressing it in bounded memory."""

import io
import itertools
import re
from collections.abc import Callable, Iterator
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
    """Return the first bytes of the content, and a stream of all of it. Reading damaged data raises InputError."""
    head, content = peeked(stream)
    if kind := _NOT_READ.get(head[:4]):
        raise UnreadFormat(f"{name} is a {kind} file. Unpack it, or give a tar file: plain, gz, bz2 or xz")
    return peeked(_join(_unpacked(content, head, name))) if is_compressed(head) else (head, content)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _XZ)) or (head.startswith(b"BZh") and re.match(_BZIP2, head) is not None)


def _join(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(chunks), _CHUNK)


def peeked(stream: BinaryIO, size: int = _HEAD) -> tuple[bytes, BinaryIO]:
    """Return a stream's first bytes, and a stream that still has all of them."""
    head = stream.read(size)
    return head, _join(itertools.chain([head], iter(lambda: stream.read(_CHUNK), b"")))


def _unpacked(stream: BinaryIO, head: bytes, name: str) -> Iterator[bytes]:
    import bz2
    import gzip
    import lzma
    import zlib

    kind = "gzip" if head.startswith(_GZIP) else "xz" if head.startswith(_XZ) else "bzip2"
    try:
        if kind == "gzip":
            with gzip.open(stream) as content:
                yield from iter(lambda: content.read(_CHUNK), b"")
        elif kind == "xz":
            yield from _all_streams(stream, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, MAX_XZ_MEMORY))
        else:
            yield from _all_streams(stream, bz2.BZ2Decompressor)
    except EOFError:
        raise InputError(f"{name} is truncated: its {kind} stream ends early") from None
    except lzma.LZMAError as error:
        raise InputError(f"{name} is a damaged xz file, or needs over {MAX_XZ_MEMORY >> 20} MiB ({error})") from None
    except (OSError, zlib.error) as error:
        if getattr(error, "errno", None):  # The disk failed, not the file.
            raise
        raise InputError(f"{name} is a damaged {kind} file ({error})") from None


def _all_streams(stream: BinaryIO, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Yield the content of all the compressed streams in a file.

    `lzma.open` cannot limit its memory, and both it and `bz2.open` silently drop a damaged second stream.
    """
    data = stream.read(_CHUNK)
    while data:
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or stream.read(_CHUNK)):
                raise EOFError
            yield decompressor.decompress(data, _CHUNK)
            data = b""
        data = (decompressor.unused_data or stream.read(_CHUNK)).lstrip(b"\0") or stream.read(_CHUNK).lstrip(b"\0")
