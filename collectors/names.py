"""Names with numbers in them: how they sort, and how many of them are written short."""

import re
from collections.abc import Iterable
from itertools import groupby

_NUMBER = re.compile(r"(\d{1,18})", re.ASCII)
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
