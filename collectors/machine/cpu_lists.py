"""The kernel's spelling of a set of CPUs or nodes: `0-3,8`."""

from collections.abc import Iterable
from itertools import groupby

_MAX_CPUS = 1 << 16


def parse_list(text: str) -> tuple[int, ...]:
    numbers: set[int] = set()
    for part in filter(None, text.strip("\0\n\t ").split(",")):
        first, _, last = part.partition("-")
        if int(last or first) >= _MAX_CPUS:
            raise ValueError(f"no such CPU: {part}")
        numbers.update(range(int(first), int(last or first) + 1))
    return tuple(sorted(numbers))


def format_list(numbers: Iterable[int]) -> str:
    runs = [
        [number for _, number in run] for _, run in groupby(enumerate(sorted(set(numbers))), lambda at: at[1] - at[0])
    ]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
