"""A log as blocks of whole lines, however it was compressed, encoded or pasted."""

import codecs
import ctypes
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.job_log.nccl_messages import COLOUR, with_level
from hostcheck.collectors.sources.streams import decompressed
from hostcheck.collectors.sources.untidy import tidy_text

BLOCK_BYTES = 120_000  # stays in the CPU's cache, and below the size at which malloc maps fresh pages
_EXCERPT_BLOCKS = 2
_COLOUR = re.compile(COLOUR.pattern.encode())
# libc's search uses vector instructions, and is ten times as fast as Python's. It ends at a zero, but blocks have none.
strstr = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(("strstr", ctypes.CDLL(None)))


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
    return "\n".join(with_level(re.sub(r"[ \t]+", " ", line)) for line in lines).encode(errors="replace")
