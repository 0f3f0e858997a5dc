"""Sorts names that contain numbers, folds them into short lists, and reads such lists back."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from hostcheck.collectors.ranges import Range, read_ranges, write_ranges

_NUMBER = re.compile(r"(\d{1,18})", re.ASCII)
_LIST = re.compile(r"\[([0-9a-f,-]+)\]")
_BETWEEN_PATTERNS = r",(?![^\[]*\])"
_MOST_UNFOLDED = 256
_BUS = re.compile(r"\A(.*\b[0-9a-f]{4,8}:)([0-9a-f]{2})(:[0-9a-f]{2}\.[0-7].*)", re.DOTALL)


def natural(name: str) -> list[str | int]:
    """Return a sort key that puts mlx5_2 before mlx5_10."""
    return [int(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(name))]


def counted(number: int, noun: str) -> str:
    """Return words such as "1 host" or "3 hosts"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def fold(names: Iterable[str]) -> str:
    """Write names as a short list, such as `gpu-[017-018,203]`, or `0000:[1a,3c]:00.0` for PCI addresses."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in sorted(set(names), key=lambda name: [name] if name.count(":") > 1 else natural(name)):
        parts = _BUS.split(name)[1:-1] if name.count(":") > 1 else _NUMBER.split(name)
        *head, digits, tail = parts if len(parts) > 1 else (name, "", "")
        groups.setdefault(("".join(head), tail), []).append(digits)
    return ", ".join(part for (head, tail), numbers in groups.items() for part in _fold_group(head, numbers, tail))


def _fold_group(head: str, numbers: list[str], tail: str) -> list[str]:
    if len(numbers) == 1 or "" in numbers:
        return [head + digits + tail for digits in numbers]
    if _BUS.fullmatch(head + numbers[0] + tail):
        return [f"{head}[{','.join(numbers)}]{tail}"]
    return [f"{head}[{write_ranges(numbers)}]{tail}"]


def unfold(pattern: str) -> list[str]:
    """Return the names in a list as `fold` writes it. A glob gives no names."""
    names = []
    for part in map(str.strip, re.split(_BETWEEN_PATTERNS, pattern)):
        head, listed, tail = [*_LIST.split(part, maxsplit=1), "", ""][:3]
        entries = _entries(listed) if listed else [""]
        if entries is None or re.search(r"[*?\[]", head + tail):
            continue
        for entry in entries:
            spelled = [entry] if isinstance(entry, str) else map(entry.spell, entry.numbers[:_MOST_UNFOLDED])
            names += [head + number + tail for number in spelled]
    return list(filter(None, names))


def matches(name: str, pattern: str) -> bool:
    """Return whether a name matches a pattern.

    A list as `fold` writes it matches only its names, and anything else is a shell glob.
    """
    return any(_matches_one(name, each.strip()) for each in re.split(_BETWEEN_PATTERNS, pattern))


def _matches_one(name: str, pattern: str) -> bool:
    for bracket in _LIST.finditer(pattern):
        if (entries := _entries(bracket[1])) is None:
            continue
        head, tail = pattern[: bracket.start()], pattern[bracket.end() :]
        spans = ((start, end) for start in range(len(name)) for end in range(start + 1, min(start + 18, len(name)) + 1))
        return any(
            _is_listed(name[start:end], entries) and fnmatchcase(name[:start], head) and _matches_one(name[end:], tail)
            for start, end in spans
        )
    return fnmatchcase(name, pattern)


def _entries(listed: str) -> Sequence[Range | str] | None:
    """Return the ranges or PCI buses in a bracket. Return None for a shell's set, such as `0134`, `a-f` or `0-35-7`."""
    if re.fullmatch("[0-9a-f]{2}(,[0-9a-f]{2})+", listed):
        return listed.split(",")
    try:
        return None if listed.isdecimal() else read_ranges(listed)
    except ValueError:
        return None


def _is_listed(digits: str, entries: Sequence[Range | str]) -> bool:
    if not (digits.isascii() and digits.isdecimal()):
        return digits in entries
    number = int(digits)
    ranges = (entry for entry in entries if isinstance(entry, Range))
    return digits in entries or any(number in entry.numbers and entry.spell(number) == digits for entry in ranges)
