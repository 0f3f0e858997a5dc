"""Who a hung job waited for, by the strongest evidence that its log has.

A rank that times out is one that waited, so it is never a suspect for that alone.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from hostcheck.collectors.job_log.log import DEFAULT_GROUP, Attempt, Crash, Line, Timeout
from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.views.logs.logged import LoggedHost
from hostcheck.rules.views.logs.placement import logged_launch, placed_by_nccl, shown_ranks

Cause = Literal["failed", "behind", "differs", "silent", "network", "stuck", "start-up", "unnamed", "unknown"]

MOST_SILENT_SHARE = 0.25  # more than that are likelier to have been killed or filtered than to be at fault
_MOST_QUOTED = 3
_MOST_RANKS = 1 << 20
_ABORTED = -6  # by the watchdog, so it had waited
_KILLED = (-4, -7, -8, -9, -11)  # by a fault of its own, or by the kernel for lack of memory
# No rank finishes one of these before all have entered it. A broadcast, reduce or send lets some run ahead.
_HOLDS_ALL = r"ALLREDUCE|ALLGATHER|REDUCE_SCATTER|BARRIER"
_SAME_SIZES = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_COUNTED_APART = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")
_FOLLOWS_ANOTHER = (
    r"Dist(?:Backend|Network|Store)Error|NCCL|[Gg]loo|Connection (?:closed|reset)|Broken pipe|SignalException|Interrupt"
)
_DAMAGED = "the watchdog's lines are cut, torn or in a form that is not known: give the log as the job wrote it"


class Diagnosis(NamedTuple):
    cause: Cause
    ranks: Sequence[int] = ()  # the suspects, by their number in the job
    evidence: Sequence[object] = ()


class Hang:
    """One attempt of a job in which a call timed out."""

    def __init__(self, attempt: Attempt, hosts: Sequence[LoggedHost], omits_repeats: bool) -> None:
        self._attempt, self._omits_repeats = attempt, omits_repeats
        self._shown = shown_ranks(attempt)
        self._nccl_hosts, self.size = placed_by_nccl(hosts, max(self._shown, default=0))
        self.launch = logged_launch(attempt, hosts)
        self.timeouts = _distinct(attempt.timeouts.values(), self.size)
        self.waiting = {each.rank for each in self.timeouts if each.rank is not None}
        self._shown |= self.waiting
        # A line that lost its prefix or its end still shows that its rank waited.
        self._innocent = {each.group_rank if each.rank is None else each.rank for each in self.timeouts} | {
            sign.rank for sign in attempt.signs if sign.kind != "signalled" and sign.rank is not None
        }
        calls = Counter((each.group, each.sequence, each.operation) for each in self.timeouts)
        # The call that most ranks waited in, or else the first to time out.
        self.call = max(self.timeouts, key=lambda each: calls[each.group, each.sequence, each.operation], default=None)

    def verdict(self) -> Diagnosis:
        if self.call is None:
            return self._without_a_call()
        return (
            self._failed_earlier(self.call.clock)
            or self._behind()
            or self._called_something_else(self.call)
            or self._silent_or_network(self.call)
        )

    def _without_a_call(self) -> Diagnosis:
        if self._attempt.stuck:
            return Diagnosis("stuck", evidence=list(self._attempt.stuck.values())[:_MOST_QUOTED])
        kinds = {sign.kind for sign in self._attempt.signs}
        lines = list(self._attempt.signs.values())[:_MOST_QUOTED]
        if kinds == {"start-up"}:
            return Diagnosis("start-up", evidence=lines)
        why = _DAMAGED if "damaged" in kinds else "the line of the rank that timed out is not in this log"
        return Diagnosis("unnamed", evidence=[why, *lines])

    def _failed_earlier(self, timed_out_at: int | None) -> Diagnosis | None:
        lines: dict[int, Line] = {}
        for rank, ended in self._attempt.exits.items():
            is_before = ended.clock < timed_out_at if ended.clock and timed_out_at else not ended.is_after_timeout
            if ended.is_first and is_before and (ended.code in _KILLED or ended.code > 0):
                hint = ", which is usually the kernel's out-of-memory killer" * (ended.code == -9)
                lines[rank] = ended.line._replace(text=ended.line.text + hint)
        crashes = self._attempt.crashes
        # An error that a rank survived, to wait in the call, has stopped no other.
        survived = {
            _error(each) for rank in self.waiting for each in crashes.get(rank, ()) if not each.is_after_timeout
        }
        for rank, own in crashes.items():
            crash = next((each for each in own if _error(each) not in survived), None)
            if crash and re.search(_FOLLOWS_ANOTHER, crash.line.text):
                lines.pop(rank, None)
            elif crash and (not crash.is_after_timeout or "out of memory" in crash.line.text):
                lines[rank] = crash.line
        in_a_call = {rank for (rank, _), at in self._attempt.progress.items() if at.enqueued > at.completed}
        ranks = sorted(lines.keys() - self._innocent - in_a_call)
        return Diagnosis("failed", ranks, [lines[rank] for rank in ranks[:_MOST_QUOTED]]) if ranks else None

    def _behind(self) -> Diagnosis | None:
        """Idle, with fewer calls made than the one that others wait in."""
        awaited: dict[str | None, int] = {}
        for each in self.timeouts:
            if each.operation not in _COUNTED_APART:
                awaited[each.group] = min(each.sequence, awaited.get(each.group, each.sequence))
        lines = {
            rank: at.line
            for (rank, group), at in self._attempt.progress.items()
            if group in awaited and at.completed == at.enqueued < awaited[group]
        }
        if self._is_whole_job(self.timeouts):
            lines = self._attempt.lagging | lines
        ranks = sorted(lines.keys() - self.waiting)
        return Diagnosis("behind", ranks, [lines[rank] for rank in ranks[:_MOST_QUOTED]]) if ranks else None

    def _called_something_else(self, call: Timeout) -> Diagnosis | None:
        peers = [each for each in self.timeouts if (each.group, each.sequence) == (call.group, call.sequence)]
        is_one_group = (
            len({each.group_rank for each in peers}) == len(peers) if call.group else self._is_whole_job(peers)
        )
        if not is_one_group or any(each.operation in _COUNTED_APART for each in peers):
            return None
        by_call: dict[str, list[Timeout]] = {}
        for each in peers:
            sizes = f" of size {each.elements[0]}" if each.elements and each.operation in _SAME_SIZES else ""
            by_call.setdefault(each.operation + sizes, []).append(each)
        if len(by_call) < 2:
            return None
        sides = sorted(by_call.items(), key=lambda side: -len(side[1]))
        evidence = [f"{waiters_in_words(side)} called {name}: {side[0].line}" for name, side in sides[:_MOST_QUOTED]]
        has_majority = 2 * len(sides[0][1]) > len(peers)
        others = sorted(each.rank for _, side in sides[1:] for each in side if each.rank is not None)
        return Diagnosis("differs", others if has_majority else (), evidence)

    def _silent_or_network(self, call: Timeout) -> Diagnosis:
        if len({(each.group, each.sequence) for each in self.timeouts}) > 1:
            return Diagnosis("unknown", evidence=self._scatter())
        if not self._is_whole_job(self.timeouts):
            why = "the call may be one of a smaller process group, whose members the log does not list"
            return Diagnosis("unknown", evidence=[why, *list(self._attempt.lagging.values())[:1]])
        entered = self.waiting | {
            rank
            for (rank, group), at in self._attempt.progress.items()
            if group == DEFAULT_GROUP and at.completed < call.sequence <= at.enqueued
        }
        size = self.size or _gathered_from(call)
        count = max(size or 0, max(self._shown) + 1)
        if count > _MOST_RANKS:
            return Diagnosis("unknown", evidence=[f"the log has ranks beyond {_MOST_RANKS:,}, which no job has"])
        everyone = set(range(count))
        if entered == everyone:
            return _all_entered(len(everyone), is_size_known=size is not None)
        aborted = {rank for rank, ended in self._attempt.exits.items() if ended.code == _ABORTED}
        silent = (
            everyone - entered - {rank for rank, _ in self._attempt.progress} - (aborted - self._attempt.stuck.keys())
        )
        if silent and any(sign.kind == "damaged" and sign.rank is None for sign in self._attempt.signs):
            return Diagnosis("unknown", evidence=[_DAMAGED])
        silent -= self._innocent
        rest_waited = everyone - silent <= entered | aborted | self._innocent
        if silent and rest_waited and re.search(_HOLDS_ALL, call.operation) and self._stand_out(silent, len(everyone)):
            crashes = [self._attempt.crashes[rank][-1].line for rank in sorted(silent & self._attempt.crashes.keys())]
            stuck = [line for rank, line in self._attempt.stuck.items() if rank in silent]
            return Diagnosis("silent", sorted(silent), [*crashes, *stuck][:_MOST_QUOTED])
        why = "a launcher may have hidden or killed them, or their log is not here"
        return Diagnosis(
            "unknown", evidence=[f"it is not shown whether {ranks_in_words(everyone - entered)} entered it: {why}"]
        )

    def _stand_out(self, silent: set[int], size: int) -> bool:
        """They are few, or they are all of one host, or one rank, whose other output is in the log."""
        if self._omits_repeats or self._lack_a_log(silent):
            return False
        if len(silent) <= MOST_SILENT_SHARE * size:
            return True
        hosts = {self._nccl_hosts.get(rank) for rank in silent}
        on_those = {rank for rank, host in self._nccl_hosts.items() if host in hosts}
        return None not in hosts and len(hosts) == 1 and (silent == on_those or len(silent) == 1)

    def _lack_a_log(self, silent: set[int]) -> bool:
        """NCCL's lines show every other rank, and nothing shows these, though they took part in its start-up."""
        absent = set(range(self.size or 0)) - self._nccl_hosts.keys()
        return len(silent) > 1 and silent == absent and silent.isdisjoint(self._shown)

    def _is_whole_job(self, timeouts: Collection[Timeout]) -> bool:
        """Whether they waited in the group of all ranks. Before 2.3 no line names the group."""
        if any(each.group == DEFAULT_GROUP for each in timeouts):
            return all(each.group in (DEFAULT_GROUP, None) for each in timeouts)
        if any(each.rank != each.group_rank for each in timeouts):
            return False
        # Another group is the whole job's only if it has too many members to be a part of it.
        is_large = self.size is not None and 2 * len(timeouts) > self.size
        return is_large or (self.size is None and all(each.group is None for each in timeouts))

    def _scatter(self) -> list[str]:
        by_call: dict[tuple[str, int, str], list[Timeout]] = {}
        for each in self.timeouts:
            by_call.setdefault((each.group or "", each.sequence, each.operation), []).append(each)
        lines = [
            f"{waiters_in_words(side)} waited in {operation} {sequence}"
            + (f" of group {group}" if group.strip("0") else "")
            for (group, sequence, operation), side in sorted(by_call.items())
        ]
        return lines[: 2 * _MOST_QUOTED]


def _error(crash: Crash) -> str:
    return crash.line.text.partition(" ")[2]


def _all_entered(count: int, is_size_known: bool) -> Diagnosis:
    everyone = ranks_in_words(range(count))
    if is_size_known and count > 1:
        return Diagnosis("network", evidence=[f"{everyone} entered it, and the job has no others"])
    doubt = f"{everyone} entered it, but the log does not state how many ranks the job has"
    if count % 4:
        return Diagnosis("unknown", evidence=[doubt])
    return Diagnosis("network", evidence=[f"{doubt}: if it has more, give their logs too"])


def _distinct(timeouts: Collection[Timeout], size: int | None) -> list[Timeout]:
    """Each rank once. Where no line has a rank in the job, one in a group of more than half the job is that too."""
    ranked: dict[int, Timeout] = {}
    for each in timeouts:
        if each.rank is not None:
            ranked.setdefault(each.rank, each)
    if not ranked and size and 2 * len(timeouts) > size:
        return [each._replace(rank=each.group_rank) for each in timeouts]
    known = {each.group_rank for each in ranked.values()}
    return [*ranked.values(), *(each for each in timeouts if each.rank is None and each.group_rank not in known)]


def _gathered_from(call: Timeout) -> int | None:
    """An all-gather's output is its input times the size of its group."""
    if not call.elements or not min(call.elements) or call.operation not in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"):
        return None
    size, rest = divmod(max(call.elements), min(call.elements))
    return size if not rest and 1 < size <= _MOST_RANKS else None


def waiters_in_words(timeouts: Collection[Timeout]) -> str:
    ranks = [each.rank for each in timeouts if each.rank is not None]
    return ranks_in_words(ranks) if ranks else f"{ranks_in_words(each.group_rank for each in timeouts)} of a group"


def ranks_in_words(ranks: Iterable[int]) -> str:
    """As "rank 3" or "ranks 0-2, 5"."""
    listed = write_ranges(ranks, ", ")
    return f"rank {listed}" if listed.isdecimal() else f"ranks {listed}"
