"""Finds, from flight-recorder dumps, the ranks that come late to a collective at every step.

Each host stamps its entries with its own clock. So a rank's delay counts from its smallest delays, which are the error
of that clock if it was ever on time.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import sub
from statistics import median, median_low
from typing import NamedTuple

from hostcheck.collectors.dumps.records import GroupRecord, Recording
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.views.dumps.diagnosis import Diagnosis, in_words
from hostcheck.rules.views.dumps.groups import Groups

LEAST_DELAY = 20_000_000  # nanoseconds
LEAST_SHARE_OF_STEP = 0.1
LEAST_LATE_CALLS = 8
LEAST_SHARE_OF_CALLS = 0.75
_OUTLIERS = 2  # delays or steps that may be unusual, as at the start or at a checkpoint
_BARRIER = 0
_FIX = (
    "Find where that rank spends its time with `py-spy record`, and run `hostcheck run` on its host. "
    "Look for slow data loading, too few CPUs, a throttled GPU, or work that only this rank does."
)


class _Late(NamedTuple):
    rank: int
    group: str
    delay: float  # the median, in nanoseconds
    step: float
    late_calls: int
    calls: int
    may_be_clock: bool = False  # it was never seen on time


def comparable_groups(recordings: Mapping[int, Recording]) -> dict[str, dict[int, GroupRecord]]:
    """Return the groups whose members do the same work. The stages of a pipeline arrive at different times."""
    found = {}
    for name, records in Groups(recordings).records.items():
        is_one_stage = len({recordings[rank].stage for rank in records}) == 1
        if is_one_stage and len(records) > 1 and len(_shared_calls(records)) >= LEAST_LATE_CALLS:
            found[name] = records
    return found


def diagnose(recordings: Mapping[int, Recording], hosts: Mapping[int, str]) -> Diagnosis | None:
    """Name the ranks that the others keep waiting for. `hosts` has each rank's host, where that is known."""
    groups, compared = Groups(recordings), comparable_groups(recordings)
    found = [late for name, records in compared.items() for late in _late_members(name, records)]
    found = [late for late in found if not late.may_be_clock] or found
    # A rank that waits for a late one in one group is then late in its other groups.
    waiting: set[int] = set()
    for name, late_ones in group_by(found, lambda late: late.group).items():
        waiting |= compared[name].keys() - {late.rank for late in late_ones}
    causes = {late.rank: late for late in sorted(found, key=lambda late: late.delay) if late.rank not in waiting}
    if not causes:
        return None
    evidence = []
    for rank, late in sorted(causes.items())[:4]:
        evidence.append(
            f"{recordings[rank].origin}: rank {rank} was late in {late.late_calls} of the last {late.calls} similar "
            f"calls of {groups.name(late.group)}, by {late.delay / 1000000.0:.0f} ms in a step of "
            f"{late.step / 1000000.0:.0f} ms"
        )
    worst = max(causes.values(), key=lambda late: late.delay)
    what = f"was {worst.delay / 1000000.0:.0f} ms late to a collective at every step, and the other ranks waited"
    if worst.may_be_clock and not _shares_a_clock(list(causes), hosts, len(recordings)):
        what = (
            f"{in_words(causes)} was {worst.delay / 1000000.0:.0f} ms late to every collective, or the hosts' clocks "
            "differ"
        )
        return Diagnosis(
            "info", what, f"Compare the clocks with `chronyc tracking`. If they agree: {_FIX}", (*evidence,)
        )
    return Diagnosis("warning", what, _FIX, tuple(evidence), tuple(sorted(causes)))


def _shares_a_clock(ranks: Sequence[int], hosts: Mapping[int, str], size: int) -> bool:
    """Return whether a rank that is on time has the same host. One rank of many seldom has a host to itself."""
    if ranks[0] not in hosts:
        return len(ranks) == 1 and size >= 4
    return any(host == hosts[ranks[0]] and rank not in ranks for rank, host in hosts.items())


def _shared_calls(records: Mapping[int, GroupRecord]) -> list[int]:
    first, *others = records.values()
    return sorted(set(first.arrivals.sequences).intersection(*(record.arrivals.sequences for record in others)))


def _late_members(group: str, records: Mapping[int, GroupRecord]) -> list[_Late]:
    calls = _shared_calls(records)
    times = {}
    for rank, record in records.items():
        by_call = dict(zip(record.arrivals.sequences, record.arrivals.times, strict=True))
        times[rank] = [by_call[call] for call in calls]
    earliest = list(map(min, zip(*times.values(), strict=True)))
    corrected = {}
    for rank, own in times.items():
        clock_error = sorted(map(sub, own, earliest))[_OUTLIERS]
        corrected[rank] = [time - clock_error for time in own]
    series = _series(calls, next(iter(records.values())))
    found = list(_late_by(corrected, series, group))
    # Only the uncorrected clocks reveal a rank that was never on time. No rank is later than a whole step.
    return found or [
        late._replace(may_be_clock=True) for late in _late_by(times, series, group) if late.delay < late.step
    ]


def _late_by(times: Mapping[int, Sequence[int]], series: Sequence[Sequence[int]], group: str) -> Iterator[_Late]:
    usual = list(map(median_low, zip(*times.values(), strict=True)))
    for rank, own in times.items():
        delays = list(map(sub, own, usual))
        for positions in series if max(delays) >= LEAST_DELAY else ():
            if verdict := _judge([delays[at] for at in positions], [usual[at] for at in positions]):
                yield _Late(rank, group, *verdict)
                break


def _series(calls: Sequence[int], record: GroupRecord) -> list[list[int]]:
    """Return the positions of the calls of each kind, since a rank is late only for the first call of a step."""
    kinds = dict(zip(record.arrivals.sequences, record.arrivals.kinds, strict=True))
    counts = Counter(kinds[call] for call in calls)
    series = group_by(range(len(calls)), lambda at: kinds[calls[at]])
    if 2 * counts[_BARRIER] < max(counts.values()):  # An occasional barrier follows a checkpoint or an evaluation.
        series.pop(_BARRIER, None)
    return [positions for positions in series.values() if len(positions) >= LEAST_LATE_CALLS]


def _judge(delays: Sequence[int], times: Sequence[int]) -> tuple[float, float, int, int] | None:
    """Find the longest run of latest calls that were mostly late. Return its delay, step, late calls and calls."""
    start, count = None, 0
    for at in reversed(range(len(delays))):
        if delays[at] >= LEAST_DELAY:
            count += 1
            if count >= max(LEAST_LATE_CALLS, LEAST_SHARE_OF_CALLS * (len(delays) - at)):
                start = at
    if start is None:
        return None
    late = [delay for delay in delays[start:] if delay >= LEAST_DELAY]
    step = sorted(after - before for before, after in pairwise(times[start:]))[-1 - _OUTLIERS]
    return (median(late), step, len(late), len(delays) - start) if median(late) >= LEAST_SHARE_OF_STEP * step else None
