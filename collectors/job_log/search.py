"""Searches a block for a pattern, unless the block lacks the pattern's own literal words."""

import re
from collections.abc import Iterator
from functools import cache

from hostcheck.collectors.job_log.blocks import Block

_ESCAPE_OR_CLASS = r"\\(?:x\w\w|u\w{4}|\d+|.)|\[\^?\]?(?:\\.|[^\]\\])*\]"
_INNERMOST_GROUP = r"\([^()]*\)"
_NOT_LITERAL = r".?(?:[?*]|\{[\d,]*\})|[.+^$]"


def find_all(pattern: str, block: Block) -> Iterator[re.Match[str]]:
    """Return the pattern's matches in the block. `^` and `$` match at each line."""
    if pattern not in block.absent_patterns:
        for words in required_words(pattern):
            if all(map(block.may_have, words)):
                return _compiled(pattern).finditer(block.text)
        block.absent_patterns.add(pattern)
    return iter(())


@cache
def required_words(pattern: str) -> list[list[str]]:
    """Return, for each alternative of a pattern, the literal texts that all its matches contain."""
    if re.match(r"\(\?[a-zA-Z]+\)", pattern):  # A flag changes what a literal matches.
        return [[]]
    outline, count = re.sub(_ESCAPE_OR_CLASS, ".", pattern), 1
    while count:
        outline, count = re.subn(_INNERMOST_GROUP, ".", outline)
    return [list(filter(None, re.split(_NOT_LITERAL, alternative))) for alternative in outline.split("|")]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE | re.ASCII)
