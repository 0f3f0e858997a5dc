"""Writes quantities for messages."""

from collections.abc import Iterable

from hostcheck.collectors.ranges import write_ranges

_BYTE_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6))


def byte_size(count: float) -> str:
    """Write a number of bytes in decimal units, such as "1.2 TB" or "950 GB"."""
    unit, scale = next(((unit, scale) for unit, scale in _BYTE_UNITS if count >= scale), ("kB", 1e3))
    decimals = 1 if 0 < count / scale < 10 else 0
    return f"{count / scale:.{decimals}f} {unit}"


def ranks_in_words(ranks: Iterable[int]) -> str:
    """Return words such as "rank 3" or "ranks 0-2, 5"."""
    listed = write_ranges(ranks, ", ")
    return f"rank {listed}" if listed.isdecimal() else f"ranks {listed}"


def duration(seconds: float) -> str:
    """Write a length of time in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
