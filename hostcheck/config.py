"""Reads the optional config into a policy. docs/config.md describes it."""

import datetime
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.names import matches
from hostcheck.collectors.sources.base import DEADLINE, MAX_READ_BYTES, Source
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import SEVERITIES
from hostcheck.rules.known_bad import Entry
from hostcheck.rules.policy import Policy, RoceMode, Silence, Thresholds
from hostcheck.site_entries import site_entries

FOLDER = "/etc/hostcheck"
_NAMES, _COUNT, _AMOUNT, _TEXT = "a list of names", "a whole number", "a number that is not negative", "a text"
_PLAIN_BLANKS = str.maketrans("\xa0\u202f\u2007", "   ", "\u200b\u2060")
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_SILENCE: Mapping[str, Any] = {"rule": _TEXT, "subject": _TEXT, "host": _TEXT, "reason": _TEXT, "until": "a date"}


class Config(NamedTuple):
    policy: Policy = Policy()
    deadline: float = DEADLINE
    files: tuple[tuple[str, str], ...] = ()  # name and text, for a snapshot to embed


def load_config(path: str | None, source: Source) -> Config:
    """Load the file at `path`. Without a path, load the config of the host that `source` shows."""
    if path is not None:
        return parse_config([(path, _read_file(path))])
    if isinstance(source, Capture) and source.manifest.config is not None:
        return parse_config([(name, text) for name, text in source.manifest.config])
    extra = source.listing(f"{FOLDER}/conf.d", lambda name: name.endswith(".toml") and not name.startswith("."))
    files = [source.read(f"{FOLDER}/config.toml")]
    files += [source.read(f"{FOLDER}/conf.d/{name}") for name in extra.assuming([])]
    for fact in (extra, *files):
        if source.live and not fact.known and not fact.absent:
            raise InputError(f"cannot read {fact}")
    return parse_config([(file.origin, decode_text(file.value)) for file in files if file.known])


def _read_file(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            return decode_text(stream.read(MAX_READ_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parse_config(files: Sequence[tuple[str, str]]) -> Config:
    """Parse and merge config files, each given as its name and text.

    A later file overrides an earlier one key by key. Silences add up.
    """
    tables: dict[str, dict[str, Any]] = {name: {} for name in _schema()} if files else {}
    silences: list[Silence] = []
    known_bad: list[Entry] = []
    for name, text in files:
        try:
            document = parse_toml(text)
            entries = document.pop("silence", [])
            if not isinstance(entries, list):
                raise ValueError("a silence is written [[silence]], with two brackets")
            silences += map(_silence, entries)
            known_bad += site_entries(document.pop("known_bad", []), suggestion)
            _check_table(
                document, {**dict.fromkeys(_schema(), "a section"), "silence": "a list", "known_bad": "a list"}, ""
            )
            for section, table in document.items():
                tables[section] |= _check_table(table, _schema()[section], f"{section}.")
            for pattern in document.get("drain", {}).get("rules", ()):
                _check_rule(pattern)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}: {error}") from None
    if not files:
        return Config()
    policy = Policy(
        fabric_nics=tuple(tables["nics"].get("fabric", ())),
        other_nics=tuple(tables["nics"].get("other", ())),
        expected_gpus=tables["expect"].get("gpus"),
        expected_fabric_nics=tables["expect"].get("fabric_nics"),
        expected_gbps=tables["expect"].get("gbps"),
        drain_rules=tuple(tables["drain"].get("rules", ())),
        roce_mode=tables["roce"].get("mode", "auto"),
        thresholds=Thresholds(**tables["thresholds"]),
        severities=tables["severity"],
        silences=tuple(silences),
        known_bad=tuple(known_bad),
    )
    return Config(policy, min(max(tables["run"].get("deadline", DEADLINE), 0.1), 3600), tuple(files))


def _schema() -> Mapping[str, Mapping[str, Any]]:
    """Return, by section and key, the kind of value that a key takes, or a tuple of the allowed values."""
    return {
        "nics": {"fabric": _NAMES, "other": _NAMES},
        "expect": {"gpus": _COUNT, "fabric_nics": _COUNT, "gbps": _AMOUNT},
        "drain": {"rules": _NAMES},
        "roce": {"mode": get_args(RoceMode)},
        "run": {"deadline": _AMOUNT},
        "thresholds": dict.fromkeys(Thresholds._fields, _AMOUNT),
        "severity": dict.fromkeys(all_rules(), SEVERITIES),
    }


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    # A wiki or a web page leaves its fences, and has odd blanks and quotes. Fences are blanked, so line numbers hold.
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text).translate(_PLAIN_BLANKS)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(text.translate(_PLAIN_QUOTES))


def _check_table(table: Any, schema: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{prefix.rstrip('.')} must be a section")
    for key, value in table.items():
        if key not in schema:
            raise ValueError(f'unknown key "{prefix}{key}"{suggestion(key, schema)}')
        kind = schema[key]
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and value >= 0
        is_valid = {
            _NAMES: isinstance(value, list) and all(isinstance(item, str) for item in value),
            _COUNT: is_number and isinstance(value, int),
            _AMOUNT: is_number,
            _TEXT: isinstance(value, str) and value != "",
        }.get(kind, not isinstance(kind, tuple) or value in kind)
        if not is_valid:
            wanted = f"one of {', '.join(kind)}" if isinstance(kind, tuple) else kind
            raise ValueError(f"{prefix}{key} must be {wanted}, not {value!r}")
    return table


def _silence(entry: Any) -> Silence:
    fields = _check_table(entry, _SILENCE, "silence.")
    if missing := [key for key in ("rule", "reason") if key not in fields]:
        raise ValueError(f"a [[silence]] needs a {missing[0]}")
    _check_rule(fields["rule"])
    if "until" in fields:
        try:
            fields["until"] = datetime.date.fromisoformat(str(fields["until"])[:10])
        except ValueError:
            raise ValueError(f"silence.until must be a date such as 2027-01-31, not {fields['until']!r}") from None
    return Silence(**fields)


def _check_rule(pattern: str) -> None:
    if "*" not in pattern and not any(matches(rule, pattern) for rule in all_rules()):
        raise ValueError(f'unknown rule "{pattern}"{suggestion(pattern, all_rules())}')


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    near = difflib.get_close_matches(word, list(known), 1)
    return f'; did you mean "{near[0]}"?' if near else ""
