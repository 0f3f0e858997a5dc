"""Names with numbers in them: how they sort, how many are written short, and how that is read back."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import groupby

_NUMBER = re.compile(r"(\d{1,18})", re.ASCII)
_LIST = re.compile(r"\[([0-9a-f,-]+)\]")
_BETWEEN_PATTERNS = r",(?![^\[]*\])"
_MOST_UNFOLDED = 256
_BUS = re.compile(r"\A(.*\b[0-9a-f]{4,8}:)([0-9a-f]{2})(:[0-9a-f]{2}\.[0-7].*)", re.DOTALL)


def natural(name: str) -> list[str | int]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [int(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(name))]


def fold(names: Iterable[str]) -> str:
    """`gpu-017`, `gpu-018` and `gpu-203` as `gpu-[017-018,203]`, and PCI addresses as `0000:[1a,3c]:00.0`."""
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
    runs = [[digits for _, digits in run] for _, run in groupby(enumerate(numbers), lambda at: int(at[1]) - at[0])]
    return [f"{head}[{','.join(run[0] if len(run) == 1 else f'{run[0]}-{run[-1]}' for run in runs)}]{tail}"]


def unfold(pattern: str) -> list[str]:
    """The names that a pattern spells out, as `fold` writes them. A glob spells out none."""
    names = []
    for part in map(str.strip, re.split(_BETWEEN_PATTERNS, pattern)):
        head, listed, tail = [*_LIST.split(part, maxsplit=1), "", ""][:3]
        if re.search(r"[*?\[]", head + tail) or (listed and not _is_as_printed(listed)):
            continue
        for first, _, last in (entry.partition("-") for entry in listed.split(",")):
            numbers = map(str, range(int(first), int(last) + 1)[:_MOST_UNFOLDED]) if last else [first]
            names += [head + number.zfill(len(first)) + tail for number in numbers]
    return list(filter(None, names))


def matches(name: str, pattern: str) -> bool:
    """A list or range as `fold` writes it means just those names. Anything else matches as in a shell."""
    return any(_matches_one(name, each.strip()) for each in re.split(_BETWEEN_PATTERNS, pattern))


def _matches_one(name: str, pattern: str) -> bool:
    for bracket in _LIST.finditer(pattern):
        if not _is_as_printed(bracket[1]):
            continue
        head, tail = pattern[: bracket.start()], pattern[bracket.end() :]
        spans = ((start, end) for start in range(len(name)) for end in range(start + 1, min(start + 18, len(name)) + 1))
        return any(
            _is_listed(name[start:end], bracket[1])
            and fnmatchcase(name[:start], head)
            and _matches_one(name[end:], tail)
            for start, end in spans
        )
    return fnmatchcase(name, pattern)


def _is_as_printed(listed: str) -> bool:
    """Not `0134`, `a-f` or `0-35-7`, which only a shell would write."""
    entries = listed.split(",")
    is_numbers = all(re.fullmatch(r"\d{1,18}(-\d{1,18})?", entry, re.ASCII) for entry in entries)
    is_buses = len(entries) > 1 and all(re.fullmatch("[0-9a-f]{2}", entry) for entry in entries)
    return is_buses or (is_numbers and not listed.isdecimal())


def _is_listed(number: str, listed: str) -> bool:
    for entry in listed.split(","):
        first, _, last = entry.partition("-")
        if number == first:
            return True
        is_padded_alike = number.isascii() and number.isdecimal() and number == str(int(number)).zfill(len(first))
        if last and is_padded_alike and int(first) <= int(number) <= int(last):
            return True
    return False
