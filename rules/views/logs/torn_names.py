"""Repairs host names that were torn by interleaved output, such as "IPCgpu-2" or "u-2" for "gpu-2"."""

import re
from collections.abc import Collection, Mapping

from hostcheck.collectors.job_log.log import HostMessages, LogMessage
from hostcheck.collectors.job_log.signatures import FATAL

_MOST_CANDIDATES = 64  # in containers, every host has the same pids
_CONTAINER_ID_LENGTH = 12  # A name this long does not end another by chance.
_NOTES_OF_A_FEW_LINES = 3
_TESTED = LogMessage("tested")


def without_torn_names(hosts: Mapping[str, HostMessages], whole_names: Collection[str]) -> dict[str, HostMessages]:
    """Move the lines of each torn name to the host that has the whole name and the same pids."""
    whole: dict[str, HostMessages] = {}
    by_pid: dict[str, list[str]] = {}
    for name in sorted(hosts, key=lambda name: -len(hosts[name].lines)):
        host = hosts[name]
        if (
            name in by_pid
            and len(host.lines) <= _NOTES_OF_A_FEW_LINES
            and not any(message.kind in FATAL for message in host.lines)
        ):
            continue  # This is the pid of a line that was torn after it.
        # Names that end alike tear into the same piece, so each of its processes may be another host's.
        owners: dict[str, str] = {}
        for pid in host.processes:
            with_pid = [each for each in by_pid.get(pid, [])[:_MOST_CANDIDATES] if _says_little(host, whole[each])]
            owner = _owner(name, host, pid, whole, with_pid)
            if not owner and with_pid and (name not in whole_names or _is_spliced(name, host, whole, with_pid)):
                owner = max(with_pid, key=lambda each: _shared_ending(name, each))
            if not owner:
                break
            owners[pid] = owner
        if owners and len(owners) == len(host.processes):
            for real in dict.fromkeys(owners.values()):
                pids = [pid for pid in owners if owners[pid] == real]
                whole[real] = _joined(whole[real], host if len(pids) == len(owners) else _part(host, pids))
            continue
        whole[name] = host
        for pid in host.processes:
            by_pid.setdefault(pid, []).append(name)
    return whole


def _owner(
    name: str, piece: HostMessages, pid: str, whole: Mapping[str, HostMessages], with_pid: list[str]
) -> str | None:
    endings = (name[cut:] for cut in range(1, len(name)))
    for each in (*endings, *with_pid):
        host = whole.get(each)
        if host and pid in host.processes and _says_little(piece, host) and _is_made_from(name, each):
            return each
    return None


def _is_spliced(name: str, piece: HostMessages, whole: Mapping[str, HostMessages], with_pid: list[str]) -> bool:
    """Whether it may be the start of one name and the end of another. That shows only where hosts' pids differ."""
    has_one_owner = len(with_pid) == 1 and len(whole) > 1
    is_alike = _shared_ending(name, with_pid[0]) > 0 or any(other.startswith(name) for other in whole)
    return has_one_owner and len(piece.lines) <= _NOTES_OF_A_FEW_LINES and is_alike


def _shared_ending(name: str, other: str) -> int:
    return sum(name[-length:] == other[-length:] for length in range(1, min(len(name), len(other)) + 1))


def _says_little(piece: HostMessages, host: HostMessages) -> bool:
    return len(piece.lines) <= max(2, len(host.lines) // 2) and _TESTED not in piece.lines


def _part(piece: HostMessages, pids: list[str]) -> HostMessages:
    processes = {pid: piece.processes[pid] for pid in pids}
    messages = set().union(*processes.values())
    return HostMessages(
        {message: line for message, line in piece.lines.items() if message in messages}, processes, {}, {}
    )


def _is_made_from(piece: str, name: str) -> bool:
    """True if a torn name comes from this name: with text before it, or with its start lost or replaced.

    "gpu-1" does not come from "gpu-11".
    """
    if re.sub(r"\d+", "0", piece) == re.sub(r"\d+", "0", name):
        return len(name) >= _CONTAINER_ID_LENGTH and piece.endswith(name)
    is_spliced = any(name.startswith(piece[:cut]) and name.endswith(piece[cut:]) for cut in range(len(piece)))
    return is_spliced or piece.endswith(name)


def _joined(host: HostMessages, piece: HostMessages) -> HostMessages:
    finished = {key: start_up for key, start_up in piece.start_ups.items() if start_up.is_finished}
    return HostMessages(
        lines=host.lines | {message: line for message, line in piece.lines.items() if message not in host.lines},
        processes={pid: messages | piece.processes.get(pid, set()) for pid, messages in host.processes.items()},
        ranks={size: ranks | piece.ranks.get(size, set()) for size, ranks in host.ranks.items()},
        start_ups=host.start_ups | finished,
    )
