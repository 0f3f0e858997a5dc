"""Parses one rank's dump of PyTorch's flight recorder, and keeps a small summary of its entries.

The format is that of PyTorch's `FlightRecorderDetail.hpp`. JSON has the same fields as the pickle, but no frames.
"""

import io
import json
import math
import pickle
import re
import zlib
from array import array
from collections.abc import Sequence
from typing import Any, NoReturn

from hostcheck.collectors.dumps.documents import name_of, number_of, read_documents
from hostcheck.collectors.dumps.records import Arrivals, Call, Frame, GroupRecord, Recording
from hostcheck.collectors.fact import BAD_JSON

MAX_RANKS = 1 << 20
MAX_GROUPS = 1000  # that one rank is a member of
DEFAULT_GROUP = "0"
_FIRST_ARRIVALS, _LAST_ARRIVALS = 16, 240  # The first ones show how the hosts' clocks differ.
_MOST_UNFINISHED = 32  # of each group
_MOST_FRAMES = 30
_SAME_SIZES = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")
_TRANSFER = re.compile(r"(send|recv) (\d{1,7})(?:->|<-)(\d{1,7})")
_NOT_A_DUMP = "it does not have the fields of a flight-recorder dump of PyTorch 2.3 or later"


class _PlainValues(pickle.Unpickler):
    """A pickle can only call what it has looked up by name, so one that can look up nothing runs no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = ascii(f"{module}.{name}"[:80])
        raise pickle.UnpicklingError(f"it refers to {wanted}, and a dump may hold only plain values")


def parse_pickle(data: bytes) -> Recording:
    """Parse a pickled dump. Raises ValueError. The data can exhaust memory or time, so call this through `confined`."""
    try:
        dump = _PlainValues(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, *BAD_JSON) as error:
        raise ValueError(f"its pickle is damaged or was refused: {str(error)[:200]}") from None
    try:
        return _recording(dump)
    except BAD_JSON:
        raise ValueError(_NOT_A_DUMP) from None


def parse_json(text: str) -> Recording:
    """Parse a dump in JSON. Raises ValueError."""
    recordings = read_documents(text, _recording)
    if len(recordings) != 1:
        raise ValueError(f"it holds {len(recordings)} flight-recorder dumps, and each rank needs a file of its own")
    return recordings[0]


def _recording(dump: Any) -> Recording:
    if not dump.keys() & {"entries", "pg_config"}:
        raise KeyError("entries")
    entries, status = dump.get("entries", []), dump.get("pg_status", {})
    by_group: dict[Any, list[Any]] = {}
    for entry in entries:
        by_group.setdefault(entry["process_group"][0], []).append(entry)
    config = dump.get("pg_config", {})
    if max(len(by_group), len(config), len(status)) > MAX_GROUPS:
        raise ValueError("too many groups")
    groups, descriptions, unfinished = {}, {}, []
    for name, own in by_group.items():
        descriptions[name_of(name)] = name_of(own[0]["process_group"][1])
        index = str(number_of(own[0].get("pg_id", -1)))
        unfinished += _unfinished(own, status.get(index))
        if collectives := [entry for entry in own if not entry.get("is_p2p")]:
            groups[name_of(name)] = _group(index, collectives, entries[-1])
    unfinished.sort(key=lambda entry: number_of(entry.get("record_id", 0)))
    return Recording(
        groups=groups,
        members=_members(config, list(by_group)),
        descriptions=descriptions,
        counters={name_of(key): number_of(each["last_enqueued_collective"]) for key, each in status.items()},
        unfinished=tuple(_call(entry, with_frames=entry is unfinished[0]) for entry in unfinished),
        latest=_call(entries[-1], with_frames=True) if entries else None,
        latest_at=number_of(entries[-1].get("time_created_ns", 0)) if entries else 0,
        stage=_stage(entries),
    )


def _is_finished(entry: Any) -> bool:
    """Return whether a call has finished. gloo never updates the state.

    NCCL's calls are also retired when they fail.
    """
    if entry["profiling_name"].startswith("gloo:"):
        return bool(entry.get("retired"))
    return bool(entry["state"] == "completed")


def _unfinished(entries: list[Any], status: Any) -> list[Any]:
    """Return a group's first entries after its last finished one. The parts of a batch never finish themselves."""
    start = len(entries)
    while start and not _is_finished(entries[start - 1]):
        start -= 1
    rest = entries[start:]
    # A dump of only the active calls lacks the entry that shows a batch's end.
    if status and (done := number_of(status["last_completed_collective"])) == number_of(
        status["last_enqueued_collective"]
    ):
        rest = [entry for entry in rest if entry.get("retired") or _own_number(entry) > done]
    return rest[:_MOST_UNFINISHED]


def _own_number(entry: Any) -> int:
    return number_of(entry["p2p_seq_id"]) if entry.get("is_p2p") else _sequence(entry)


def _sequence(entry: Any) -> int:
    return number_of(entry["collective_seq_id"] if "collective_seq_id" in entry else entry["seq_id"])


def _group(index: str, collectives: list[Any], latest: Any) -> GroupRecord:
    passed = 0
    for entry in reversed(collectives):
        may_have_failed = entry is latest and entry["profiling_name"].startswith("gloo:")
        if _is_finished(entry) and not may_have_failed and _call(entry).holds_all:
            passed = _sequence(entry)
            break
    sample = collectives[:_FIRST_ARRIVALS] + collectives[_FIRST_ARRIVALS:][-_LAST_ARRIVALS:]
    arrivals = Arrivals(
        array("q", map(_sequence, sample)),
        array("q", [entry.get("time_created_ns", 0) for entry in sample]),
        array("I", map(_kind, sample)),
    )
    return GroupRecord(index, _call(collectives[-1], with_frames=True), passed, arrivals)


def _kind(entry: Any) -> int:
    name = entry["profiling_name"]
    return 0 if "barrier" in name else zlib.crc32(f"{name}{entry.get('input_sizes')}".encode(errors="replace"))


def _call(entry: Any, with_frames: bool = False) -> Call:
    backend, _, name = name_of(entry["profiling_name"]).rpartition(":")
    transfer = _TRANSFER.fullmatch(name)
    payload = ""
    if name in _SAME_SIZES and entry.get("input_sizes"):
        elements = number_of(sum(math.prod(map(number_of, sizes)) for sizes in entry["input_sizes"]))
        types = "/".join(dict.fromkeys(map(name_of, entry.get("input_dtypes", ()))))
        payload = name_of(f"{elements} {types}".strip())
    frames = []
    for frame in entry.get("frames", ())[:_MOST_FRAMES] if with_frames else ():
        frames.append(Frame(name_of(frame["name"]), name_of(frame["filename"]), number_of(frame["line"])))
    group, peer = name_of(entry["process_group"][0]), int(transfer[3]) if transfer else None
    return Call(group, _sequence(entry), backend, transfer[1] if transfer else name, payload, peer, tuple(frames))


def _members(config: Any, used: list[str]) -> dict[str, Sequence[int]]:
    members = {}
    for name, fields in config.items():
        ranks = json.loads(fields["ranks"]) if isinstance(fields["ranks"], str) else fields["ranks"]
        if ranks:
            members[name_of(name)] = _compact(list(map(int, ranks)))
    # gloo lists all its groups under an empty name, so that each overwrites the one before.
    if (unnamed := members.pop("", None)) and set(used) <= {DEFAULT_GROUP} and unnamed == range(len(unnamed)):
        members.setdefault(DEFAULT_GROUP, unnamed)
    return members


def _compact(ranks: list[int]) -> Sequence[int]:
    """Return a group's ranks as a range or an array.

    Every rank lists all the members, so the lists would take memory by the square of the job's size.
    """
    if min(ranks) < 0 or max(ranks) >= MAX_RANKS or len(ranks) > MAX_RANKS:
        raise ValueError("not a rank")
    spaced = range(ranks[0], ranks[-1] + 1, max(ranks[1] - ranks[0], 1) if len(ranks) > 1 else 1)
    return spaced if list(spaced) == ranks else array("I", ranks)


def _stage(entries: list[Any]) -> int | None:
    names = {entry["profiling_name"] for entry in entries if entry.get("is_p2p")}
    return min((int(transfer[2]) for transfer in map(_TRANSFER.search, names) if transfer), default=None)
