"""Tells the machine that wrote a state file from one that was cloned from its disk."""

import zlib
from collections.abc import Mapping

from hostcheck.collectors.sources.base import Source

Identity = Mapping[str, int]  # checksums, since some of these ids are secrets

_FILES = {
    "board": "/sys/class/dmi/id/product_uuid",
    "install": "/etc/machine-id",
    "name": "/proc/sys/kernel/hostname",
    "boot": "/proc/sys/kernel/random/boot_id",
}


def read_identity(source: Source) -> Identity:
    texts = {part: source.attribute(path).or_none() for part, path in _FILES.items()}
    return {part: zlib.crc32(text.encode()) for part, text in texts.items() if text}


def is_another_machine(stored: Identity, own: Identity) -> bool:
    """Return whether two identities belong to different machines.

    The board's id is the best sign, but some firmware has none, and some has the same on every board.
    """
    known = stored.keys() & own.keys()
    changed = {part for part in known if stored[part] != own[part]}
    if "board" in known:
        return "board" in changed or {"install", "name"} <= changed
    return "install" in changed or {"name", "boot"} <= changed
