"""Reads and writes host lists in the form of Slurm, pdsh and clush."""

import itertools
import math
import re
from collections.abc import Iterable

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.names import fold, natural
from hostcheck.collectors.ranges import read_ranges

MOST_HOSTS = 1_000_000
_ENTRY = r"(?:[^\s,\[\]]|\[[^\[\]]*\])+"


def expand(text: str) -> list[str]:
    """Return the names in a host list such as `gpu-[01-03,07],login`."""
    if re.sub(_ENTRY, "", text).replace(",", "").strip():
        raise InputError(f'the brackets in the host list "{text}" do not match')
    names: list[str] = []
    for entry in re.findall(_ENTRY, text):
        parts = re.split(r"\[(.*?)\]", entry, flags=re.DOTALL)
        choices = [_numbers(part) if place % 2 else [part] for place, part in enumerate(parts)]
        _refuse_too_many(len(names) + math.prod(map(len, choices)))
        names += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(names))


def _numbers(listed: str) -> list[str]:
    try:
        ranges = read_ranges(listed)
    except ValueError as error:
        raise InputError(f"in a host list, {error}") from None
    _refuse_too_many(sum(len(entry.numbers) for entry in ranges))
    return [entry.spell(number) for entry in ranges for number in entry.numbers]


def _refuse_too_many(count: int) -> None:
    if count > MOST_HOSTS:
        raise InputError(f"a host list may name up to {MOST_HOSTS:,} hosts")


def is_host_name(name: str) -> bool:
    """Return whether a name is safe to pass to a scheduler.

    A report can give any name, and scontrol takes ALL for every node.
    """
    return re.fullmatch(r"\w[\w.-]*", name, re.ASCII) is not None and name.upper() != "ALL"


def compress(names: Iterable[str]) -> str:
    """Return a list that Slurm, pdsh and clush all read as just these names.

    Only a number at a name's end is folded.
    """
    groups: dict[tuple[str, int], list[str]] = {}
    for name in sorted(set(names), key=natural):
        stem = name.rstrip("0123456789")
        groups.setdefault((stem, len(name) if stem != name else -1), []).append(name)
    return ",".join(fold(group).replace(" ", "") for group in groups.values())
