"""Where one process's output lands inside another's line, "gpu-2" reads as "IPCgpu-2" or "u-2". Those are no hosts."""

import re
from collections.abc import Mapping

from hostcheck.collectors.job_log.log import HostNotes, Note

_MOST_CANDIDATES = 64  # in containers, every host has the same pids


def without_torn_names(hosts: Mapping[str, HostNotes]) -> dict[str, HostNotes]:
    """Each piece's lines go to the host whose name it is made from, and which has its pids."""
    whole: dict[str, HostNotes] = {}
    by_pid: dict[str, list[str]] = {}
    for name in sorted(hosts, key=lambda name: -len(hosts[name].lines)):
        host = hosts[name]
        endings = (name[cut:] for cut in range(1, len(name)))
        with_pid = by_pid.get(next(iter(host.processes), ""), [])[:_MOST_CANDIDATES]
        candidates = (each for each in (*endings, *with_pid) if each in whole and _could_be_piece(host, whole[each]))
        if real := next((each for each in candidates if _is_made_from(name, each)), None):
            whole[real] = _joined(whole[real], host)
            continue
        whole[name] = host
        for pid in host.processes:
            by_pid.setdefault(pid, []).append(name)
    return whole


def _could_be_piece(piece: HostNotes, host: HostNotes) -> bool:
    says_little = len(piece.lines) <= max(2, len(host.lines) // 2) and Note("tested") not in piece.lines
    return says_little and piece.processes.keys() <= host.processes.keys()


def _is_made_from(piece: str, name: str) -> bool:
    """Text before the name, its end alone, or its end after another's start. "gpu-1" is not made from "gpu-11"."""
    if re.sub(r"\d+", "0", piece) == re.sub(r"\d+", "0", name):
        return False
    is_spliced = any(name.startswith(piece[:cut]) and name.endswith(piece[cut:]) for cut in range(len(piece)))
    return is_spliced or piece.endswith(name)


def _joined(host: HostNotes, piece: HostNotes) -> HostNotes:
    finished = {key: start_up for key, start_up in piece.start_ups.items() if start_up.is_finished}
    return HostNotes(
        lines=host.lines | {note: line for note, line in piece.lines.items() if note not in host.lines},
        processes={pid: notes | piece.processes.get(pid, set()) for pid, notes in host.processes.items()},
        ranks={size: ranks | piece.ranks.get(size, set()) for size, ranks in host.ranks.items()},
        start_ups=host.start_ups | finished,
    )
