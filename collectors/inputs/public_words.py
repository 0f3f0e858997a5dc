"""The words that `--mask` knows to be harmless.

They are taken from hostcheck's own code, which is public. A word that a collector or a rule looks for, such as
`libnccl` or `kubepods`, therefore survives masking without a second list to maintain.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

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
    """Return every word that hostcheck can write in a message, or as the name of a stored field."""
    fields: list[str] = []
    for module in _own_modules():
        for definition in module.body:
            if isinstance(definition, ast.ClassDef):
                fields += _field_names(definition)
    return words_in(" ".join([*_own_texts(), *fields]))


@cache
def _own_modules() -> list[ast.Module]:
    modules = []
    for folder in ("collectors", "rules", "state"):
        modules += [ast.parse(path.read_bytes()) for path in (_PACKAGE / folder).rglob("*.py")]
    return modules


@cache
def _own_texts() -> list[str]:
    texts = [text for module in _own_modules() for text in _texts_in(module)]
    return texts + re.findall(r'"(.*?)"', (_PACKAGE / "rules/known_bad.json").read_text())


def _field_names(definition: ast.ClassDef) -> Iterator[str]:
    """Yield the names of a record's fields, or of an enum's members."""
    for statement in definition.body:
        if isinstance(statement, ast.AnnAssign):
            yield ast.unparse(statement.target)
        elif isinstance(statement, ast.Assign):
            yield from map(ast.unparse, statement.targets)


def _texts_in(node: ast.AST) -> Iterator[str]:
    """Yield the string constants. Docstrings are left out, so that rewording one cannot change what is masked."""
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, str) else node.value.decode("latin-1")
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from _texts_in(child)
