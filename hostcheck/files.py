"""Writes results so that a reader sees the old file or the new one, never a part."""

import contextlib
import os
import stat
import sys

from hostcheck.collectors.atomic import replace_file
from hostcheck.collectors.errors import InputError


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
