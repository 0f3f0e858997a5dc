"""Writes results so that a reader sees the old file or the new one, never a part."""

import contextlib
import errno
import itertools
import math
import os
import stat
import sys
from collections.abc import Callable, Iterable

from hostcheck.collectors.atomic import replace_file
from hostcheck.collectors.errors import InputError

_BLOCK = 4096  # bytes; a file may grow to the end of its last block


def write_atomically(path: str, content: bytes, mode: int = 0o644) -> None:
    """Write to a path that a user named. A link is followed, and a file keeps its permissions. Raises OSError."""
    with contextlib.suppress(FileNotFoundError):
        existing = os.stat(path).st_mode
        if not stat.S_ISREG(existing):  # /dev/stdout or a pipe, which must not be replaced
            with open(path, "wb") as stream:
                stream.write(content)
            return
        mode = stat.S_IMODE(existing)
    replace_file(os.path.realpath(path), content, mode)


def write_despite_full_disk(path: str, versions: Iterable[bytes], warn: Callable[[str], None]) -> bool:
    """Replace a file with the first version of its content, and return whether any version was written.

    A full disk has no room for a second copy. There, the first version that fits is written over the old content.
    """
    versions = iter(versions)
    first = next(versions)
    try:
        write_atomically(path, first)
        return True
    except OSError as error:
        warn(f"cannot write {path}: {error.strerror}")
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            return False
    with contextlib.suppress(OSError), open(path, "r+b") as stream:
        status = os.fstat(stream.fileno())
        room = math.ceil(status.st_size / _BLOCK) * _BLOCK
        for content in itertools.chain([first], versions):
            if len(content) <= room:
                # JSON may end in spaces, which keep the blocks for the next version.
                stream.write(content.ljust(status.st_size) if path.endswith(".json") else content)
                stream.truncate()
                return True
    return False


def deliver_verdict(content: str, path: str | None) -> None:
    """Deliver a result that says whether a host is good. If it cannot be written, the older result is removed."""
    if path is None or path == "-" or not os.path.isfile(path):
        deliver(content, path)
        return
    failures: list[str] = []
    if not write_despite_full_disk(path, [content.encode(errors="backslashreplace")], failures.append):
        with contextlib.suppress(OSError):
            os.unlink(os.path.realpath(path))
            failures.append("the older result there was removed")
        raise InputError("; ".join(failures))


def deliver(content: str | bytes, path: str | None = None, mode: int = 0o644) -> None:
    """Write a result to a file, or to standard output."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path is None or path == "-":
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        else:
            write_atomically(path, data, mode)
    except BrokenPipeError:
        # The reader has what it wanted, as with `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        raise InputError(f"cannot write {path or 'to standard output'}: {error.strerror}") from None
