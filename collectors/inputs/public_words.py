"""The words that `--mask` knows to be harmless.

They are taken from hostcheck's own code, which is public. A word that a collector or a rule looks for, such as
`libnccl` or `kubepods`, therefore survives masking without a second list to maintain.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

_PACKAGE = Path(__file__).parents[2]
_SENTENCE = re.compile(r"(?:[a-z]{2,} ){3}[a-z]|\n.")
_ESCAPE = re.compile(r"\\[A-Za-z]")
# Usual names of folders, programs, interfaces and switch ports, which the code has no reason to name.
_USUAL = """
    aarch64 bash bin boot conda data dist eno envs ethernet gnu home linux local localdomain mnt opt packages python
    root sbin scratch share site srv swp systemd tmp usr var venv x86
"""


def words_in(text: str) -> set[str]:
    """Return the runs of letters in a text, and its runs of letters and digits, in lower case."""
    return {*re.findall("[a-z]+", text.lower()), *re.findall("[a-z0-9]+", text.lower())}


@cache
def searched_words() -> set[str]:
    """Return the words of the code's names and patterns, but not those of its sentences."""
    texts = [text for text in _own_texts() if not _SENTENCE.search(text)]
    return words_in(_ESCAPE.sub(" ", " ".join(texts)) + _USUAL)


@cache
def message_words() -> set[str]:
    """Return every word that hostcheck can write in a message."""
    return words_in(" ".join(_own_texts()))


@cache
def _own_texts() -> list[str]:
    texts: list[str] = []
    for folder in ("collectors", "rules", "state"):
        for path in (_PACKAGE / folder).rglob("*.py"):
            texts += _texts_in(SourceFileLoader(path.stem, str(path)).get_code(path.stem))
    return texts + re.findall(r'"(.*?)"', (_PACKAGE / "rules/known_bad.json").read_text())


def _texts_in(constant: object) -> Iterator[str]:
    if isinstance(constant, CodeType):
        constant = constant.co_consts
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, bytes):
        yield constant.decode("latin-1")
    elif isinstance(constant, tuple | frozenset):
        for part in constant:
            yield from _texts_in(part)
