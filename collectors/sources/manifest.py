"""Reads and writes `capture.json`, in which a capture describes itself."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.errors import InputError

FORMAT = 2
PATH = "/capture.json"


class Manifest(NamedTuple):
    hostname: str | None = None
    complete: bool = False  # what is not in the capture was absent
    listings: Mapping[str, list[str]] | None = None  # in a snapshot, the only folders whose content is known
    misses: Mapping[str, str | None] = {}  # "<operation> <path>" to why it failed, or None if it was absent
    kept: Mapping[str, list[str]] | None = None  # in a snapshot, by kind, the names that its filters let through
    config: list[list[str]] | None = None  # name and text of each config file in force
    state: Mapping[str, Any] | None = None
    format: int = FORMAT

    def to_bytes(self) -> bytes:
        fields = {name: value for name, value in self._asdict().items() if value is not None and value is not False}
        return json.dumps(fields, indent=1, sort_keys=True).encode()


def _texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _lists_of_texts(value: object) -> bool:
    return isinstance(value, dict) and all(map(_texts, value.values()))


_IS_VALID: Mapping[str, Callable[[object], bool]] = {
    "hostname": lambda value: isinstance(value, str),
    "complete": lambda value: isinstance(value, bool),
    "listings": _lists_of_texts,
    "kept": _lists_of_texts,
    "misses": lambda value: isinstance(value, dict) and all(isinstance(why, str | None) for why in value.values()),
    "config": lambda value: isinstance(value, list) and all(_texts(file) and len(file) == 2 for file in value),
    "state": lambda value: isinstance(value, dict),
}


def parse_manifest(data: bytes, capture: str) -> Manifest:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{capture}: capture.json is not valid JSON ({error})") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f'{capture}: capture.json has no "format" number')
    if version > FORMAT:
        raise InputError(f"{capture} has capture format {version}; this hostcheck reads up to {FORMAT}. Upgrade it")
    given = {name: fields[name] for name in _IS_VALID if fields.get(name) is not None}
    for name, value in given.items():
        if not _IS_VALID[name](value):
            raise InputError(f'{capture}: "{name}" in capture.json has the wrong type')
    return Manifest(**given, format=version)
