"""The kernel's spelling of a set of CPUs or nodes: `0-3,8`."""

from hostcheck.collectors.ranges import read_ranges

_MAX_CPUS = 1 << 16


def parse_list(text: str) -> tuple[int, ...]:
    """Return the numbers in rising order. Raises ValueError."""
    listed = text.strip("\0\n\t ,")
    numbers: set[int] = set()
    for entry in read_ranges(listed) if listed else ():
        if entry.numbers[-1] >= _MAX_CPUS:
            raise ValueError(f"no such CPU: {entry.numbers[-1]}")
        numbers.update(entry.numbers)
    return tuple(sorted(numbers))
