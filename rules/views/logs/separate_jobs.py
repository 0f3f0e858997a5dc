"""Tells apart the logs of different jobs, whose hosts and ranks must not be compared with each other."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hostcheck.collectors.job_log.log import Log

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.logged import LoggedHost

_SLURM_ID = r"slurm-(\d{4,})"  # A shorter number may be a task's.


def files_by_job(log: Log) -> list[list[str]]:
    """Return the files of each job. They stay together unless the log proves that there are several jobs.

    A sweep of nccl-tests stays together to be compared, and so do the attempts of one job.
    """
    if log.runs or any(re.search(r"\battempt_\d+/", file) for file in log.files):
        return [log.files]
    groups = _connected({file: _marks(file, log) for file in log.files})
    jobs = [files for files in groups if _is_a_job(files, log)]
    known = {file for files in jobs for file in files}
    rest = [file for file in log.files if file not in known]
    # If a job already has all its ranks, further ranks belong to another job.
    if len(jobs) < 2 and not (
        jobs and _has_all_ranks(jobs[0], log) and any(file in log.communicators for file in rest)
    ):
        return [log.files]
    return [*jobs, rest] if rest else jobs


def hosts_by_job(hosts: Sequence["LoggedHost"]) -> list[list["LoggedHost"]]:
    """Return the hosts of each job. One file too may hold several, as when logs are joined with `cat`."""
    by_name = {host.name: host for host in hosts}
    communicators = {}
    for host in hosts:
        communicators[host.name] = [key for key in host.start_ups if key.startswith("0x") and key.strip("0x")]
    jobs, rest = [], []
    for names in _connected(communicators):
        members = [by_name[name] for name in names]
        size = max((size for host in members for size in host.ranks), default=0)
        if len(members) > 1 and size == len(set().union(*(host.ranks.get(size, ()) for host in members))):
            jobs.append(members)
        else:
            rest += members
    return [*jobs, rest] if rest else jobs


def _connected(marks: Mapping[str, Iterable[Hashable]]) -> list[list[str]]:
    """Group the names that share a mark, directly or through other names."""
    names_by_mark: dict[Hashable, list[str]] = {}
    for name, own in marks.items():
        for mark in own:
            names_by_mark.setdefault(mark, []).append(name)
    groups, placed = [], set()
    for first in marks:
        if first in placed:
            continue
        group = [first]
        placed.add(first)
        for name in group:  # It grows while it is walked.
            for mark in marks[name]:
                others = [other for other in dict.fromkeys(names_by_mark.pop(mark, ())) if other not in placed]
                placed.update(others)
                group += others
        groups.append(group)
    return groups


def _marks(file: str, log: Log) -> list[str]:
    """Return the marks that files of one job share: a communicator, a Slurm id, or the stem of .out and .err."""
    stem = re.sub(r"\.(?:out|err)$|std(?:out|err)", "", file)
    return [*log.communicators.get(file, ()), *re.findall(_SLURM_ID, file.rpartition("/")[2]), f"file {stem}"]


def _is_a_job(files: list[str], log: Log) -> bool:
    return _has_all_ranks(files, log) or any(re.search(_SLURM_ID, file.rpartition("/")[2]) for file in files)


def _has_all_ranks(files: list[str], log: Log) -> bool:
    """Whether the files have every rank of their largest communicator, and of the largest that PyTorch shows there."""
    places = {place for file in files for place in log.processes.get(file, {}).values()}
    size = max((size for size, _ in places), default=0)
    timeouts = (timeout for attempt in log.attempts.values() for timeout in attempt.timeouts.values())
    if any((timeout.rank or 0) >= size for timeout in timeouts if timeout.line.file in files):
        return False
    return size > 1 and len({rank for ranks, rank in places if ranks == size}) == size
