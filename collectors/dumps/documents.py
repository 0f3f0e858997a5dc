"""Reads JSON that a program wrote as a dump. A job controls that text, so any value may have the wrong type."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from hostcheck.collectors.fact import BAD_JSON

T = TypeVar("T")

MAX_DUMP = 64 << 20  # bytes. That is a flight recorder of about 100,000 entries
MAX_NAME = 200  # characters of a function, file, host or group name that are kept
_START = re.compile(r'^[ \t]*(?=\{\s*"|\[\s*\{)', re.MULTILINE)


def is_json(text: str) -> bool:
    """Return whether a line of the text begins a JSON object, or a list of objects."""
    return _START.search(text) is not None


def read_documents(text: str, convert: Callable[[Any], T]) -> list[T]:
    """Convert each JSON document in the text, and skip the lines between them. Raises ValueError."""
    try:
        return [convert(document) for document in _documents(text)]
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is damaged or cut short at line {error.lineno}") from None
    except (*BAD_JSON, RecursionError):
        raise ValueError("its JSON does not have the expected fields") from None


def _documents(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _START.search(text, end):
        document, end = decoder.raw_decode(text, start.end())
        yield document


def name_of(value: object) -> str:
    """Return a text field, cut to a safe length. Raises TypeError for any other type."""
    if not isinstance(value, str):
        raise TypeError("not text")
    return value[:MAX_NAME].encode(errors="replace").decode()


def number_of(value: Any) -> int:
    """Return a whole number, which PyTorch's JSON may write as text. Raises ValueError if it exceeds 64 bits."""
    if not -(1 << 63) <= (number := int(value)) < 1 << 63:
        raise ValueError("too large")
    return number
