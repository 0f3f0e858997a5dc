"""What one kind of dump says about a job that may hang."""

from collections.abc import Iterable
from typing import NamedTuple

from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.finding import Scope, Severity
from hostcheck.rules.units import ranks_in_words


class Diagnosis(NamedTuple):
    """One conclusion from dumps. It names a suspect by its global rank if known, and otherwise by its process."""

    severity: Severity
    what: str  # it follows the suspects' names, if there are any
    fix: str
    evidence: tuple[str, ...]
    ranks: tuple[int, ...] = ()
    processes: tuple[tuple[str | None, int], ...] = ()  # host and pid
    scope: Scope = "job"


def in_words(ranks: Iterable[int], processes: Iterable[tuple[str | None, int]] = ()) -> str:
    """Name ranks and processes, as in "ranks 0-2, 5" or "pid 57 on gpu-02"."""
    names = []
    if numbers := list(ranks):
        names.append(ranks_in_words(numbers))
    by_host: dict[str | None, list[int]] = {}
    for host, pid in processes:
        by_host.setdefault(host, []).append(pid)
    for host, pids in by_host.items():
        word = "pid" if len(set(pids)) == 1 else "pids"
        names.append(f"{word} {write_ranges(pids, ', ')}" + (f" on {host}" if host else ""))
    return "; ".join(names)
