"""Reads and writes lists of numbers such as `0-3,8`, as the kernel, Slurm and our own reports spell them."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Range(NamedTuple):
    """One entry of a list. Its numbers are padded with zeros to `width` digits, as in `008-012`."""

    numbers: range
    width: int

    def spell(self, number: int) -> str:
        """Return the number as this entry pads it."""
        return str(number).zfill(self.width)


def read_ranges(text: str) -> list[Range]:
    """Return the entries of a list without expanding them. Raises ValueError, which names the bad entry."""
    ranges = []
    for entry in text.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", entry.strip())
        if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f'"{entry}" is neither a number nor a rising range such as 01-16')
        ranges.append(Range(numbers, len(match[1])))
    return ranges


def write_ranges(numbers: Iterable[int | str], separator: str = ",") -> str:
    """Return the numbers in rising order, with each run as a range. A number given as text keeps its padding."""
    runs: list[list[int | str]] = []
    for number in sorted(dict.fromkeys(numbers), key=int):
        if runs and int(runs[-1][-1]) + 1 == int(number):
            runs[-1].append(number)
        else:
            runs.append([number])
    return separator.join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
