"""The ruleset that nftables.service loads."""

import re
from fnmatch import fnmatchcase

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.nic.firewall.nftables import parse_ruleset, statements
from hostcheck.collectors.nic.firewall.records import InputFilter
from hostcheck.collectors.sources.base import Source

_DEBIAN, _RED_HAT = "/etc/nftables.conf", "/etc/sysconfig/nftables.conf"
_MAX_DEPTH = 8
_SET = r"\{\s*[^\s,{}]+(?:\s*,\s*[^\s,{}]+)*[\s,]*\}"


def read_filters(source: Source) -> Fact[tuple[InputFilter, ...]]:
    if (text := source.text(_DEBIAN, _without_comments)).absent:
        text = source.text(_RED_HAT, _without_comments)
    return text.map(lambda found: parse_ruleset(_with_values(_with_includes(source, found)), text.origin))


def _without_comments(text: str) -> str:
    text = re.sub(r'("[^"\n]*")|#.*', lambda found: found[1] or "", text.replace("\r", "").replace("\\\n", " "))
    return re.sub(r'\b(?:comment|prefix) "[^"\n]*"', "", text)


def _with_includes(source: Source, text: str, depth: int = 0) -> str:
    if depth > _MAX_DEPTH:
        raise ValueError("its includes form a loop")

    def included(found: re.Match[str]) -> str:
        folder, _, pattern = (found[1] if found[1].startswith("/") else f"/etc/{found[1]}").rpartition("/")
        names = [pattern]
        if re.search(r"[*?[]", folder):
            raise ValueError("an include has a pattern in its folder")
        if re.search(r"[*?[]", pattern):
            listing = source.listing(folder, lambda name: fnmatchcase(name, pattern) and not name.startswith("."))
            names = listing.if_absent([]).value
        texts = (source.text(f"{folder}/{name}", _without_comments).value for name in names)
        return "\n".join(_with_includes(source, each, depth + 1) for each in texts)

    return re.sub(r'\binclude\s+"([^"\n]+)"', included, text)


def _with_values(text: str) -> str:
    """Replace variables with their values.

    One that is not defined at the top level stays, and is then not understood.
    """
    values: dict[str, str] = {}

    def value(found: re.Match[str]) -> str:
        return values.get(found[1], found[0])

    def in_a_set(found: re.Match[str]) -> str:
        return re.sub(r"\$(\w+)", lambda variable: value(variable).strip("{ }"), found[0])

    kept = []
    for statement in statements(text):
        statement = re.sub(r"\$(\w+)", value, re.sub(_SET, in_a_set, statement))
        if definition := re.fullmatch(r"(?s)(?:re)?define (\w+) ?= ?(.*)", statement):
            values[definition[1]] = " ".join(definition[2].split())
        else:
            kept.append(statement)
    return "\n".join(kept)
