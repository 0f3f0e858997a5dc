"""A log as blocks of whole lines, however it was compressed, encoded or pasted."""

import codecs
import ctypes
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.job_log.log import Line
from hostcheck.collectors.job_log.nccl_messages import COLOUR, with_level
from hostcheck.collectors.job_log.wrapping import unwrapped
from hostcheck.collectors.sources.streams import decompressed
from hostcheck.collectors.sources.untidy import tidy_text

BLOCK_BYTES = 120_000  # stays in the CPU's cache, and below the size at which malloc maps fresh pages
LONGEST_QUOTE = 240
_EXCERPT_BLOCKS = 2
_COLOUR = re.compile(COLOUR.pattern.encode())
# libc's search uses vector instructions, and is ten times as fast as Python's. It ends at a zero, but blocks have none.
_strstr = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(("strstr", ctypes.CDLL(None)))


class Block:
    """Whole lines of a log, and where they are in it."""

    def __init__(self, data: bytes, file: str, number: int, is_excerpt: bool) -> None:
        self.data, self.file, self.is_excerpt = data, file, is_excerpt
        self._at, self._number = 0, number  # how far lines have been counted

    def has(self, words: bytes) -> bool:
        return bool(_strstr(self.data, words))

    @property
    def omits_repeats(self) -> bool:
        return self.has(b"x across cluster]")

    def line(self, at: int, text: str) -> Line:
        """A quote from the line that holds this offset."""
        self._number += _breaks(self.data[self._at : at]) if at >= self._at else -_breaks(self.data[at : self._at])
        self._at = at
        return Line(self.file, self._number, text)

    def next_number(self) -> int:
        """Of the first line of the next block."""
        return self._number + _breaks(self.data[self._at :])


def _breaks(data: bytes) -> int:
    return len(data) - len(data.replace(b"\n", b""))  # `replace` uses memchr, and `count` does not


def read_blocks(stream: BinaryIO, name: str) -> tuple[bool, Iterator[bytes]]:
    """Whether the log is an excerpt, which is short and has been tidied as a paste is, and its blocks."""
    head, content = _content(stream, name)
    chunks = iter(lambda: content.read(BLOCK_BYTES), b"")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not head.startswith(codecs.BOM_UTF32_LE):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
    # Dropping zeros reads the other wide encodings, and closes the holes that a crash leaves on NFS.
    chunks = (chunk.replace(b"\0", b"") if b"\0" in chunk else chunk for chunk in chunks)
    first = list(itertools.islice(chunks, _EXCERPT_BLOCKS + 1))
    if len(first) <= _EXCERPT_BLOCKS:
        return True, iter([_tidied(b"".join(first))])
    blocks = _whole_lines(itertools.chain(first, chunks))
    return False, (_COLOUR.sub(b"", block) if b"\x1b" in block else block for block in blocks)


def _content(stream: BinaryIO, name: str) -> tuple[bytes, BinaryIO]:
    """A plain file is read directly, which saves two copies of every block."""
    if not stream.seekable():
        return decompressed(stream, name)
    start = stream.tell()
    head, content = decompressed(stream, name)
    resume = stream.tell()
    stream.seek(start)
    is_plain = stream.read(len(head)) == head
    stream.seek(start if is_plain else resume)
    return head, stream if is_plain else content


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1 or chunk.rfind(b"\\n") + 1 or len(chunk)
        yield b"".join((rest, memoryview(chunk)[:end]))
        rest = chunk[end:]
    yield rest


def _tidied(data: bytes) -> bytes:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    # A progress bar's returns start no line, as `grep -n` and editors count them.
    lines = tidy_text(text if "\n" in text else text.replace("\r", "\n")).split("\n")
    return "\n".join(with_level(re.sub(r"[ \t]+", " ", line)) for line in unwrapped(lines)).encode(errors="replace")
