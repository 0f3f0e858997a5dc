"""Tells a dump's file from a log by its content, and reads it."""

import os
import re
from collections.abc import Callable
from typing import BinaryIO, TypeVar

from hostcheck.collectors.dumps.documents import MAX_DUMP, is_json
from hostcheck.collectors.dumps.ras import parse_ras
from hostcheck.collectors.dumps.recorder import MAX_RANKS, parse_json, parse_pickle
from hostcheck.collectors.dumps.records import Dumps, Recording, Stack
from hostcheck.collectors.dumps.stacks import parse_stacks, rank_in
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.decoding import encoding_of
from hostcheck.collectors.sources.streams import decompressed, peeked

A = TypeVar("A")
T = TypeVar("T")

_SEARCHED = 1 << 16  # bytes at the start of a file
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_RECORDER = re.compile(r'"(?:pg_config|pg_status|profiling_name|nccl_comm_state)"\s*:')
_PY_SPY = re.compile(r'"owns_gil"\s*:')
_RAS = re.compile(r'"(?:collective_counts|missing_ranks)"\s*:')
# A report in NCCL's own layout is read with the log's lines. One that `jq` has compacted or sorted is read here.
_RAS_AS_PRINTED = re.compile(r'"nccl_version": "[^"]*",\s*\n(?:.*\n){0,7}.*"communicators')


def read_dump(dumps: Dumps, stream: BinaryIO, name: str) -> BinaryIO | None:
    """Add the file to the dumps if it is a pickle or a dump's JSON. Raises OSError or InputError.

    Return its content if it may also hold lines of a log.
    """
    head, content = decompressed(stream, name)
    try:
        if _PICKLE.match(head):
            _add_recording(dumps, _confined(parse_pickle, _whole(content)), name)
            return None
        if b"{" not in head:
            return content
        start, content = peeked(content, _SEARCHED)
        encoding = encoding_of(head)
        text = _decoded(start, encoding)
        if not is_json(text[: len(head)]):
            return content
        if _RECORDER.search(text):
            _add_recording(dumps, _confined(parse_json, _decoded(_whole(content), encoding)), name)
            return None
        if _PY_SPY.search(text) or (_RAS.search(text) and not _RAS_AS_PRINTED.search(text)):
            data, content = peeked(content, MAX_DUMP + 1)
            _add_json(dumps, _decoded(_within_limit(data), encoding), name)
    except ValueError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    return content


def add_stacks(dumps: Dumps, stacks: list[Stack], name: str) -> None:
    """Add one file's stacks. A rank in the file's name is that of its first process: the others are its children."""
    rank = _rank_in_path(name)
    for stack in stacks:
        is_named_by_file = stack.rank is None and stack.pid == stacks[0].pid
        dumps.stacks.append(stack._replace(rank=rank if is_named_by_file else stack.rank, origin=stack.origin or name))


def _confined(parse: Callable[[A], T], content: A) -> T:
    """Parse in a child process. Its libraries load only for a dump, and not for every log."""
    from hostcheck.collectors.dumps import confined

    return confined.confined(parse, content)


def _add_json(dumps: Dumps, text: str, name: str) -> None:
    if _PY_SPY.search(text):
        add_stacks(dumps, _confined(parse_stacks, text), name)
    else:
        dumps.ras_reports.extend(report._replace(origin=name) for report in _confined(parse_ras, text)[-2:])


def _add_recording(dumps: Dumps, recording: Recording, name: str) -> None:
    """Add a rank's flight-recorder dump.

    Of two dumps of one rank, the later one is kept, or else the one with frames.
    """
    file = os.path.basename(name)
    numbered = re.search(r"(?<!\d)(\d{1,7})(?:\.[a-z]\w*)*$", file)
    rank = int(numbered[1]) if numbered and rank_in(file) is None else _rank_in_path(name)
    if rank is None or rank >= MAX_RANKS:
        raise ValueError(
            "a flight-recorder dump does not record its rank, so the file name must end with the rank, as in trace_3"
        )
    both = [recording._replace(origin=name), *filter(None, [dumps.recordings.get(rank)])]
    both.sort(key=lambda each: (each.latest_at, bool(each.latest and each.latest.frames)))
    dumps.recordings[rank] = both[-1]
    if both[0].latest_at != both[-1].latest_at:
        dumps.left_out[both[0].origin] = (
            f"{both[0].origin} was left out: {both[-1].origin} is a later dump of rank {rank}"
        )


def _rank_in_path(name: str) -> int | None:
    return rank_in("/".join(name.split("/")[-2:]))


def _whole(content: BinaryIO) -> bytes:
    return _within_limit(content.read(MAX_DUMP + 1))


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_DUMP:
        raise ValueError(f"a dump may have {MAX_DUMP >> 20} MiB at most")
    return data


def _decoded(data: bytes, encoding: str) -> str:
    return data.decode(encoding, errors="replace").removeprefix("\ufeff")
