"""Replaces a file in one step, so that a reader sees the old content or the new, never a part."""

import contextlib
import os


def replace_file(path: str, content: bytes, mode: int = 0o644, *, sync: bool = True) -> None:
    """Write the content beside the file, and rename it. Without `sync`, a power cut may lose it. Raises OSError."""
    # The name does not end as the target's, so node_exporter never reads it.
    scratch = f"{path}.{os.getpid()}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(content)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(scratch, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise
