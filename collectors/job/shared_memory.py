"""The size of the /dev/shm that a process sees."""

import re

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import Source

_MOUNT = re.compile(r"(?m)^\S+ /dev/shm (\w+) (\S+)")


def read_shm_bytes(source: Source, pid: int | None) -> Fact[int | None]:
    """Return the limit of /dev/shm in bytes, or None if its mount states none. A tmpfs then has half of the RAM."""
    return source.text(f"/proc/{pid or 'self'}/mounts", _keep_size).if_absent("").map(_parse_size)


def _keep_size(mounts: str) -> str:
    """Keep only the size of the uppermost mount, because a container's other mounts may name its user."""
    kind, options = (_MOUNT.findall(mounts) or [("", "")])[-1]
    size = re.search(r"\bsize=\d{1,18}k\b", options)
    return f"tmpfs /dev/shm tmpfs {size[0]} 0 0\n" if size and kind == "tmpfs" else ""


def _parse_size(mount: str) -> int | None:
    size = re.search(r"size=([1-9]\d*)k", mount)  # 0 means no limit
    return int(size[1]) * 1024 if size else None
