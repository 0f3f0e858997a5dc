"""The releases that are known to be bad: the package's own list, and what one entry is. docs/config.md has the keys.

The list is JSON because every run reads it, and loading a TOML parser would cost far more than the rule itself.
"""

import json
import pkgutil
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

Level = Literal["alarm", "note", "none"]
ANY = "any"
_NUMBERS = r"\d{1,9}(?:\.\d{1,9})*"
_RANGE = rf"(?:(from|to|before) )?({_NUMBERS})|({_NUMBERS}) to ({_NUMBERS})"


class Entry(NamedTuple):
    id: str
    component: str
    releases: str
    symptom: str  # goes on from the component and its release
    source: str
    level: Level = "note"
    beside: Mapping[str, str] = {}  # written `with`: other components' releases
    when: Sequence[str] = ()  # the names of conditions
    gpu: str = ""  # a pattern for its model
    nic: str = ""  # a pattern for its PCI id or its driver's family
    set: Mapping[str, str] = {}  # variables, and a regular expression for each one's value
    unless: Mapping[str, str] = {}
    assumes: str = ""  # what no host shows
    note_if_unsure: bool = False  # where a condition cannot be seen, it is still told, as a note
    fixed: str = ""
    workaround: str = ""


def entry_of(fields: Mapping[str, Any]) -> Entry:
    return Entry(**{"beside" if key == "with" else key: value for key, value in fields.items()})


@cache
def packaged_entries() -> tuple[Entry, ...]:
    return tuple(map(entry_of, json.loads(pkgutil.get_data("hostcheck.rules", "known_bad.json") or b"")))


def all_entries(of_the_site: Sequence[Entry]) -> list[Entry]:
    """Return the built-in entries and the site's. A site's entry replaces an earlier one with the same id."""
    return list({entry.id: entry for entry in (*packaged_entries(), *of_the_site)}.values())


@lru_cache(maxsize=1024)  # the hosts of a job have the same few releases
def is_among(release: tuple[int, ...], releases: str) -> bool:
    """Tell whether a release is in a range. "to 2.4" includes 2.4.8. Raises ValueError for a malformed range."""
    verdicts = [part == ANY or _is_in_range(release, part) for part in map(str.strip, releases.split(","))]
    return any(verdicts)


def _is_in_range(release: tuple[int, ...], text: str) -> bool:
    if not (match := re.fullmatch(_RANGE, text, re.ASCII)):
        raise ValueError(
            f'"{text}" is not a range such as "2.18.1", "to 2.4", "from 1.35", "before 59" or "2.19 to 2.26"'
        )
    word, bound, first, last = match.groups()
    if not release:
        return False
    if first:
        return _compared(release, first) >= 0 >= _compared(release, last)
    return _compared(release, bound) in {None: (0,), "from": (0, 1), "to": (-1, 0), "before": (-1,)}[word]


def _compared(release: tuple[int, ...], bound: str) -> int:
    theirs = tuple(map(int, bound.split(".")))
    ours = (*release, *[0] * len(theirs))[: len(theirs)]
    return (ours > theirs) - (ours < theirs)
