"""Rejoins the lines of a log that was copied from a terminal, which broke them at its width."""

import re
from itertools import pairwise

_WIDTHS = range(60, 300)
_LEAST_ENDINGS = 3
_SHAPE = 8  # characters by which two starts or ends are compared


def unwrapped(lines: list[str]) -> list[str]:
    """Join the lines that a terminal broke.

    Empty lines take the places of the pieces, so that each line keeps its number.
    """
    bare = [line.removesuffix("\r") for line in lines]
    width = max(map(len, bare), default=0)
    if width not in _WIDTHS or not _is_wrapped(bare, width):
        return lines
    joined, start = [""] * len(bare), 0
    for number, line in enumerate(bare):
        joined[start] += line
        if len(line) < width:
            start = number + 1
    return joined


def _is_wrapped(lines: list[str], width: int) -> bool:
    full = [(_shape(line), _shape(after)) for line, after in pairwise(lines) if len(line) == width and after]
    if len(full) < _LEAST_ENDINGS:
        return False
    # In a table, or a log cut at that width, the line after a full line starts like that line or like others.
    starts = {_shape(line)[:_SHAPE] for before, line in pairwise(["", *lines]) if len(before) < width}
    broken = [line for line, after in full if after[:2] != line[:2] and after[:_SHAPE] not in starts]
    # Lines of one template are equally long too, but they end alike.
    return 2 * len(broken) > len(full) and len({line[-_SHAPE:] for line in broken}) >= _LEAST_ENDINGS


def _shape(line: str) -> str:
    return re.sub(r"\d+", "0", " ".join(line.split()))
