"""Checks a config's `[[known_bad]]` tables. docs/config.md describes them."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, get_args

from hostcheck.collectors.job.process import is_kept_variable
from hostcheck.rules.known_bad import Entry, Level, entry_of, is_among
from hostcheck.rules.views.nccl.software import TITLES
from hostcheck.rules.views.releases.conditions import CONDITIONS

Suggest = Callable[[str, Iterable[str]], str]

_REQUIRED = ("id", "component", "releases", "symptom", "source")
_KINDS: dict[str, type] = {
    **dict.fromkeys((*_REQUIRED, "level", "gpu", "nic", "assumes", "fixed", "workaround"), str),
    **dict.fromkeys(("with", "set", "unless"), dict),
    "when": list,
    "note_if_unsure": bool,
}
_KIND_NAMES = {str: "a text in quotes", dict: "a table of texts", list: "a list of texts", bool: "true or false"}


def site_entries(tables: Any, suggest: Suggest) -> list[Entry]:
    """Return the config's `[[known_bad]]` entries. Raises ValueError with the cause."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError("a known bad release is written [[known_bad]], with two brackets")
    entries = []
    for table in tables:
        try:
            entries.append(_entry(table, suggest))
        except ValueError as error:
            raise ValueError(f"[[known_bad]] {table.get('id', 'with no id')}: {error}") from None
    return entries


def _entry(table: dict[str, Any], suggest: Suggest) -> Entry:
    def require_known(kind: str, words: Iterable[str], known: Collection[str]) -> None:
        for word in words:
            if word in known:
                continue
            raise ValueError(f'unknown {kind} "{word}"' + (suggest(word, known) or f"; there are {', '.join(known)}"))

    require_known("key", table, _KINDS)
    for key, value in table.items():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not isinstance(value, _KINDS[key]) or not all(isinstance(item, str) for item in items):
            raise ValueError(f"{key} must be {_KIND_NAMES[_KINDS[key]]}, not {value!r}")
    if missing := [key for key in _REQUIRED if not table.get(key)]:
        raise ValueError(f"it needs {', '.join(missing)}")
    entry = entry_of(table)
    if not re.fullmatch(r"[A-Za-z][\w.-]*", entry.id, re.ASCII):
        raise ValueError("an id begins with a letter, and has only letters, digits, dots, hyphens and underscores")
    if not entry.fixed and not entry.workaround:
        raise ValueError("it needs the key fixed or the key workaround")
    require_known("level", [entry.level], get_args(Level))
    require_known("component", [entry.component, *entry.beside], TITLES)
    require_known("condition", entry.when, CONDITIONS)
    for releases in (entry.releases, *entry.beside.values()):
        is_among((), releases)
    for name, pattern in (*entry.set.items(), *entry.unless.items()):
        _check_setting(name, pattern)
    return entry


def _check_setting(name: str, pattern: str) -> None:
    if not is_kept_variable(name):
        raise ValueError(f"hostcheck does not read the variable {name}; it reads those that begin with NCCL_ or RCCL_")
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"the value of {name} is not a regular expression: {error}") from None
