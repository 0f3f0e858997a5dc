"""Finds the ranks that NCCL's RAS reports as gone, failed or behind, and names them by their global numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from hostcheck.collectors.dumps.records import RasCount, RasProcess, RasRank, RasReport
from hostcheck.rules.views.dumps.diagnosis import Diagnosis, in_words

_MOST_LINES = 6
_REMOTE_ERROR = "Remote process error"  # a peer has gone, so the rank that reports it is a victim
_ASK_AGAIN = "Run `ncclras` again after a few seconds, and give hostcheck both reports."


def global_ranks(report: RasReport) -> dict[RasProcess, int]:
    """Return the global rank of each process that the report names in a communicator of the whole job."""
    numbers: dict[RasProcess, int] = {}
    for communicator in report.communicators:
        if communicator.size is not None and communicator.size == report.gpus:
            for rank in communicator.ranks:
                if rank.process:
                    numbers.setdefault(rank.process, rank.number)
    return numbers


def diagnose(reports: Sequence[RasReport]) -> Diagnosis | None:
    """Judge the last report. Earlier ones only show whether unequal counts have stood still."""
    if not reports:
        return None
    report = reports[-1]
    if not report.has_data and not report.is_complete:
        return None
    if not report.has_data:
        fix = "If the job has been starting for minutes, look for a rank that never started or cannot reach the others."
        return Diagnosis(
            "info",
            "RAS shows no communicator that has finished NCCL's start-up",
            fix,
            (f"{report.origin}: no communicator data",),
        )
    numbers = global_ranks(report)
    earlier = reports[-2] if len(reports) > 1 else None
    if earlier and report.timestamp and earlier.timestamp == report.timestamp:  # One reading was given twice.
        earlier = None
    return _gone(report, numbers) or _failed(report, numbers) or _behind(report, earlier, numbers) or _left(report)


def _gone(report: RasReport, numbers: Mapping[RasProcess, int]) -> Diagnosis | None:
    missing = [rank for communicator in report.communicators for rank in communicator.missing]
    processes = list(dict.fromkeys((*report.unresponsive, *(rank.process for rank in missing if rank.process))))
    if not missing and not processes:
        return None
    evidence = []
    for process in processes[:_MOST_LINES]:
        state = "is considered dead" if process in report.dead else "gave no data"
        evidence.append(f"{report.origin}: {process} {state}")
    what = "did not answer NCCL's RAS, so the process was killed or is stopped, or its host cannot be reached"
    if not processes:
        what = f"a rank {what}"
        evidence.append(f"{report.origin}: rank {missing[0].number} of a communicator gave no data")
    fix = (
        "On that host, run `ps -o pid,stat,wchan PID`. If the process is gone, read the end of its output and look "
        "for the OOM killer in `dmesg`. State T means that it was stopped, and D that it waits for a driver or a disk."
    )
    return Diagnosis("critical", what, fix, tuple(evidence), *_named(processes, numbers))


def _failed(report: RasReport, numbers: Mapping[RasProcess, int]) -> Diagnosis | None:
    errors = {rank: error for communicator in report.communicators for rank, error in communicator.errors.items()}
    if not errors:
        return None
    evidence = tuple(f"{report.origin}: {_title(rank)}: {errors[rank]}" for rank in list(errors)[:_MOST_LINES])
    if not (own := [rank for rank, error in errors.items() if error != _REMOTE_ERROR]):
        fix = "Give hostcheck the logs of all ranks. The cause is in a rank or a link that this report does not name."
        return Diagnosis("critical", "NCCL's RAS shows ranks that have lost a peer", fix, evidence)
    fix = "Read the NCCL warnings in that rank's output, and run `hostcheck run` on its host."
    suspects = _named((rank.process for rank in own), numbers)
    return Diagnosis("critical", f"reported an error to NCCL's RAS: {errors[own[0]]}", fix, evidence, *suspects)


def _behind(report: RasReport, earlier: RasReport | None, numbers: Mapping[RasProcess, int]) -> Diagnosis | None:
    unequal = dict(_unequal_counts(report))
    if not unequal:
        return None
    before = dict(_unequal_counts(earlier)) if earlier else {}
    standing = {key: counts for key, counts in unequal.items() if _figures(before.get(key, ())) == _figures(counts)}
    evidence = []
    for (name, collective), counts in list((standing or unequal).items())[:_MOST_LINES]:
        figures = "; ".join(f"{_members(count)} at {count.launched}" for count in counts)
        evidence.append(f"{report.origin}: {collective} calls launched, by rank in communicator {name}: {figures}")
    if not standing:
        what = "ranks have launched different numbers of collectives, which is also usual in a busy job"
        fix = "Nothing to do: the counts have changed since the earlier report." if before else _ASK_AGAIN
        return Diagnosis("info", what, fix, tuple(evidence))
    # A rank that is behind in one communicator and ahead in another is only waiting in that other one.
    behind: dict[RasProcess | None, None] = {}
    ahead: set[RasProcess | None] = set()
    for counts in standing.values():
        behind |= {rank.process: None for rank in counts[0].ranks}
        ahead |= {rank.process for count in counts[1:] for rank in count.ranks}
    suspects = [process for process in behind if process and process not in ahead]
    what = "launched fewer collectives than the rest, and two RAS reports show the same counts"
    if not suspects:
        what = "ranks have launched different collectives, and two RAS reports show the same counts"
    fix = "Run `py-spy dump` on the ranks that differ. Look for a skipped collective, or for blocked data loading."
    return Diagnosis("warning", what, fix, tuple(evidence), *_named(suspects, numbers))


def _left(report: RasReport) -> Diagnosis | None:
    lines = []
    for communicator in report.communicators:
        lines += [f"{report.origin}: {_title(rank)} is in state {state}" for rank, state in communicator.states.items()]
    if not lines:
        return None
    what = "some ranks have not joined a communicator or have left it, which is also usual while a job starts or ends"
    return Diagnosis("info", what, "If the job hangs, read those ranks' output.", tuple(lines[:_MOST_LINES]))


def _unequal_counts(report: RasReport) -> Iterator[tuple[tuple[str, str], list[RasCount]]]:
    """Yield each communicator and collective whose counts differ, with the lowest count first."""
    for communicator in report.communicators:
        for collective, counts in communicator.counts.items():
            if len(counts) > 1:
                yield (communicator.hash, collective), sorted(counts, key=lambda count: count.launched)


def _figures(counts: Iterable[RasCount]) -> list[tuple[int, int]]:
    return [(count.launched, count.size) for count in counts]


def _members(count: RasCount) -> str:
    is_listed = len(count.ranks) == count.size
    return in_words(rank.number for rank in count.ranks) if is_listed else f"{count.size} ranks"


def _title(rank: RasRank) -> str:
    return str(rank.process or f"rank {rank.number} of a communicator")


def _named(
    processes: Iterable[RasProcess | None], numbers: Mapping[RasProcess, int]
) -> tuple[tuple[int, ...], tuple[RasProcess, ...]]:
    known = list(dict.fromkeys(filter(None, processes)))
    ranks = sorted(numbers[process] for process in known if process in numbers)
    return tuple(ranks), tuple(process for process in known if process not in numbers)
