"""Finds a fleet's files, and the JSON reports in them."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs.opening import CAPTURE_ENTRIES
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.collectors.sources.streams import decompressed, is_compressed, is_tar

MAX_BYTES = 256 << 20
_HEAD = 1 << 16
_LABEL = re.compile(r"\s*([\w.-]+): ?(.*)")  # as clush, pdsh and `srun --label` put before each line
_START = re.compile(r'\{\s*"')
_SCHEMA = re.compile(r'"schema":\s*\d')
_HOST = re.compile(r'"host":\s*"([\w.-]+)"')


class CutShort(ValueError):
    """Stands for a report that breaks off or is damaged. `host` is its host, if the text still shows that."""

    def __init__(self, text: str, error: Exception) -> None:
        self.host = match[1] if (match := _HOST.search(text)) and match[1] != "unknown" else None
        whose = f"the report of {self.host}" if self.host else "a report"
        super().__init__(f"{whose} is cut short or damaged ({error})")


def find_inputs(paths: Iterable[str]) -> list[str]:
    """Return the files and capture folders at these paths, each once.

    Other folders are searched, except for hidden names.
    """
    found: list[str] = []
    seen: set[str] = set()

    def add(path: str, real: str, is_folder: bool) -> None:
        if real in seen:
            return
        seen.add(real)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name) if is_folder else None
        except OSError:
            entries = None  # Reading it will say why.
        if entries is None or any(entry.name in CAPTURE_ENTRIES for entry in entries):
            found.append(path)
            return
        for entry in entries:
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if entry.is_symlink():
                add(entry.path, os.path.realpath(entry.path), os.path.isdir(entry.path))
            elif entry.is_dir() or entry.is_file():  # A pipe that no one writes to would never end.
                add(entry.path, f"{real}/{entry.name}", entry.is_dir())

    for path in paths:
        add(path, os.path.realpath(path), os.path.isdir(path))
    return found


def read_reports(path: str) -> Iterable[Any] | None:
    """Return the documents in a file, with a ValueError for each damaged one.

    Return None if the file may be a capture.
    """
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as stream:
            content = decompressed(stream, path)[1] if is_compressed(stream.peek(10)) else stream
            data = content.read(_HEAD)
            if len(data) == _HEAD and not is_tar(data):  # Any amount of login banners may come first.
                data += content.read(MAX_BYTES)
    except IsADirectoryError:
        return None
    except OSError as error:
        raise InputError(error.strerror) from None
    text = "" if is_tar(data) else decode_text(data)
    if not _SCHEMA.search(text):
        if path == "-":
            raise InputError("it holds no JSON report")
        return None
    if len(data) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB. Give each host its own file")
    return _documents_in_text(text)


def documents_in(data: bytes) -> Iterable[Any]:
    """Return the JSON documents in a file's content, with a ValueError in place of each damaged one."""
    return _documents_in_text(decode_text(data))


def _documents_in_text(text: str) -> Iterable[Any]:
    text = text.replace("\xa0", " ")  # A web page makes blanks unbreakable.
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return itertools.chain.from_iterable(map(_documents, _by_label(text)))
    return whole if isinstance(whole, list) else [whole]


def _by_label(text: str) -> list[str]:
    if not re.search(r"(?m)^[ \t]*[\w.-]+: ?\{", text) or re.search(r'(?m)^\{\s*"', text):
        return [text]
    lines: dict[str, list[str]] = {}
    for line in text.split("\n"):
        if match := _LABEL.match(line):
            lines.setdefault(match[1], []).append(match[2])
    return ["\n".join(each) for each in lines.values()]


def _documents(text: str) -> Iterator[Any]:
    """Yield each report in a text that may have prompts and messages between them."""
    decoder = json.JSONDecoder()
    # A JSON error takes time to count the lines before it, so each report is decoded from a text of its own.
    for piece in re.split(r'(?=\{\s*"schema")', text):
        start = _START.search(piece)
        while start:
            try:
                document, end = decoder.raw_decode(piece, start.start())
            except (ValueError, RecursionError) as error:
                yield CutShort(piece, error)
                break
            yield document
            start = _START.search(piece, end)
