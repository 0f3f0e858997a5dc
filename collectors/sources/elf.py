"""Finds a text in a shared library without loading it. Layouts are those of elf(5)."""

import os
import re
import stat
import struct
from typing import NamedTuple

MAX_SECTION_BYTES = 32 << 20
_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<40xQ10xHHH")  # where the section headers are, their size and number, and which has the names
_SECTION = struct.Struct("<I20xQQ24x")  # its name, offset and size
_MAX_SECTIONS, _MAX_NAMES_BYTES = 4096, 1 << 20
_CHUNK_BYTES, _MAX_MATCH_BYTES = 1 << 20, 256


class Constant(NamedTuple):
    """A text that a library's build puts into it. For speed, `pattern` begins with a literal."""

    pattern: bytes
    section: bytes = b".rodata"


def search(data: bytes, constant: Constant) -> str:
    """Return the constant's first match in the data, or "" if there is none."""
    match = re.search(constant.pattern, data)
    return match[0].decode(errors="replace") if match else ""


def read_constant(descriptor: int, constant: Constant) -> str:
    """Return a constant from an open library, and close the file. Raises OSError.

    Only the constant's section is read, which in NCCL is a thousandth of the file.
    """
    try:
        offset, size = _section(descriptor, constant.section)
        for start in range(0, size, _CHUNK_BYTES):
            chunk = os.pread(descriptor, min(size - start, _CHUNK_BYTES + _MAX_MATCH_BYTES), offset + start)
            match = re.search(constant.pattern, chunk)
            if match and match.start() < _CHUNK_BYTES:  # a later one may be cut, and the next chunk has it whole
                return match[0].decode(errors="replace")
        return ""
    except (struct.error, IndexError, OverflowError):
        raise OSError(0, "a damaged library") from None
    finally:
        os.close(descriptor)


def _section(descriptor: int, wanted: bytes) -> tuple[int, int]:
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise OSError(0, "not a regular file")
    if not (header := os.pread(descriptor, _HEADER.size, 0)).startswith(_MAGIC):
        raise OSError(0, "not a 64-bit library")
    start, entry_size, count, names_index = _HEADER.unpack(header)
    if entry_size != _SECTION.size or count > _MAX_SECTIONS:
        raise OSError(0, "a damaged library")
    sections = list(_SECTION.iter_unpack(os.pread(descriptor, count * entry_size, start)))
    _, names_offset, names_size = sections[names_index]
    names = os.pread(descriptor, min(names_size, _MAX_NAMES_BYTES), names_offset)
    for name, offset, size in sections:
        if names.startswith(wanted + b"\0", name):
            if size > MAX_SECTION_BYTES:
                raise OSError(0, "larger than hostcheck reads")
            return offset, size
    return 0, 0
