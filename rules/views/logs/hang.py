"""Finds the ranks that a hung job waited for, from the strongest evidence in its log.

A rank that timed out was waiting, so a timeout alone never makes it a suspect.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from hostcheck.collectors.job_log.log import DEFAULT_GROUP, Line, Log, Timeout
from hostcheck.rules.units import ranks_in_words
from hostcheck.rules.views.logs.failure import Failure
from hostcheck.rules.views.logs.logged import LoggedHost
from hostcheck.rules.views.logs.placement import logged_launch, placed_by_nccl, ranks_by_file, shown_ranks

Cause = Literal[
    "failed",
    "behind",
    "differs",
    "silent",
    "network",
    "one-host",
    "stuck",
    "unique-id",
    "start-up",
    "unnamed",
    "unknown",
]

MOST_SILENT_SHARE = 0.25  # more than that are likelier to have been killed or filtered than to be at fault
_MOST_QUOTED = 3
_MOST_RANKS = 1 << 20
_ABORTED = -6  # by the watchdog, so it had waited
_SMALLEST_HOST = 4  # ranks
# No rank finishes one of these before all have entered it. A broadcast, reduce or send lets some run ahead.
_HOLDS_ALL = r"ALLREDUCE|ALLGATHER|REDUCE_SCATTER|BARRIER"
_SAME_SIZES = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_COUNTED_APART = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")
_DAMAGED = "the watchdog's lines are cut, mixed together or in an unknown format: give the log as the job wrote it"


class HangDiagnosis(NamedTuple):
    cause: Cause
    ranks: Sequence[int] = ()  # the suspects, by their number in the job
    evidence: Sequence[object] = ()


class Hang:
    """One attempt of a job in which a call timed out."""

    def __init__(self, failure: Failure, hosts: Sequence[LoggedHost], log: Log) -> None:
        attempt = failure.attempt
        self._attempt, self._failure, self._omits_repeats = attempt, failure, log.omits_repeats
        self._shown = shown_ranks(attempt)
        self._with_a_file = set(ranks_by_file(set(log.files) - log.dumps.files).values())
        self._nccl_hosts, self.size = placed_by_nccl(hosts, max(self._shown, default=0))
        self.launch = logged_launch(attempt, hosts)
        self.timeouts = _distinct(attempt.timeouts.values(), self.size)
        self.waiting = {each.rank for each in self.timeouts if each.rank is not None}
        self._shown |= self.waiting
        # A line that lost its prefix or its end still shows that its rank waited.
        self._innocent = {each.group_rank if each.rank is None else each.rank for each in self.timeouts} | {
            sign.rank for sign in attempt.signs if sign.kind != "signalled" and sign.rank is not None
        }
        # The watchdog's own text says better who waited than its line's label, which may hold only a local rank.
        victims = [each for each in failure.victims if "] Watchdog caught" not in each.line.text]
        self._innocent |= {each.rank for each in victims if each.rank is not None} - attempt.stuck.keys()
        calls = Counter((each.group, each.sequence, each.operation) for each in self.timeouts)
        # The call that most ranks waited in, or else the first to time out.
        self.call = max(self.timeouts, key=lambda each: calls[each.group, each.sequence, each.operation], default=None)

    def verdict(self) -> HangDiagnosis:
        if self.call is None:
            return self._without_a_call()
        diagnosis = (
            self._failed_earlier(self.call.clock)
            or self._behind()
            or self._called_something_else(self.call)
            or self._silent_or_network(self.call)
        )
        return self._with_other_errors(diagnosis)

    def _with_other_errors(self, diagnosis: HangDiagnosis) -> HangDiagnosis:
        """Quote the first error too, even if the log does not show whose it is or that it caused the timeout."""
        cause = self._failure.cause
        if diagnosis.cause == "failed" or not cause:
            return diagnosis
        if cause.rank is None and not cause.error.is_after_timeout and diagnosis.cause in ("silent", "unknown"):
            return HangDiagnosis("failed", diagnosis.ranks, [cause.line])
        return diagnosis._replace(evidence=[*diagnosis.evidence, f"the log also has this error: {cause.line}"])

    def _without_a_call(self) -> HangDiagnosis:
        attempt = self._attempt
        if attempt.stuck:
            return self._with_other_errors(HangDiagnosis("stuck", evidence=list(attempt.stuck.values())[:_MOST_QUOTED]))
        kinds = {sign.kind for sign in attempt.signs}
        lines = list(attempt.signs.values())[:_MOST_QUOTED]
        if "unique-id" in kinds and 0 not in self._innocent:
            lines = [line for sign, line in attempt.signs.items() if sign.kind == "unique-id"]
            return HangDiagnosis("unique-id", [0], lines[:_MOST_QUOTED])
        if kinds <= {"start-up", "unique-id"}:
            return HangDiagnosis("start-up", evidence=lines)
        if "waited" in kinds and "damaged" not in kinds:
            return self._behind() or self._waited_for(lines)
        why = _DAMAGED if "damaged" in kinds else "the line of the rank that timed out is not in this log"
        return self._with_other_errors(HangDiagnosis("unnamed", evidence=[why, *lines]))

    def _waited_for(self, lines: list[Line]) -> HangDiagnosis:
        """Judge timeouts that name no call. A rank that was still alive, and alone did not time out, stands out."""
        waiting = {sign.rank for sign in self._attempt.signs if sign.rank is not None}
        evidence = [f"{ranks_in_words(waiting)} waited: {lines[0]}"] if waiting else lines
        count = max(self.size or 0, max(self._shown, default=0) + 1)
        if waiting and count <= _MOST_RANKS:
            silent = set(range(count)) - self._innocent
            if silent and silent <= self._shown | self._nccl_hosts.keys() and self._stand_out(silent, count):
                return HangDiagnosis("silent", sorted(silent), evidence)
        return HangDiagnosis("unnamed", evidence=evidence)

    def _failed_earlier(self, timed_out_at: int | None) -> HangDiagnosis | None:
        failure = self._failure
        # If a rank survived its error and then waited in the call, that error stopped no other rank.
        survived = {
            each.wording for each in failure.all if each.rank in self.waiting and not each.error.is_after_timeout
        }
        first_exits = [each for each in failure.errors if failure.is_first_exit(each) and (each.error.code or 0) > 0]
        lines: dict[int, Line] = {}
        for each in (*failure.causes, *first_exits):
            error = each.error
            is_timed = error.kind == "exit" and error.clock and timed_out_at
            is_before = (error.clock or 0) < (timed_out_at or 0) if is_timed else not error.is_after_timeout
            if each.rank is not None and each.wording not in survived and (is_before or "of memory" in each.line.text):
                hint = ", which is usually the kernel's out-of-memory killer" if error.code == -9 else ""
                line = self._attempt.exits[each.rank].line if error.code and failure.is_first_exit(each) else each.line
                lines.setdefault(each.rank, line._replace(text=line.text + hint))
        in_a_call = {rank for (rank, _), at in self._attempt.progress.items() if at.enqueued > at.completed}
        ranks = sorted(lines.keys() - self._innocent - in_a_call)
        return HangDiagnosis("failed", ranks, [lines[rank] for rank in ranks[:_MOST_QUOTED]]) if ranks else None

    def _behind(self) -> HangDiagnosis | None:
        """Find the idle ranks that have made fewer calls than the ranks that wait."""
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
        return HangDiagnosis("behind", ranks, [lines[rank] for rank in ranks[:_MOST_QUOTED]]) if ranks else None

    def _called_something_else(self, call: Timeout) -> HangDiagnosis | None:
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
        return HangDiagnosis("differs", others if has_majority else (), evidence)

    def _silent_or_network(self, call: Timeout) -> HangDiagnosis:
        if len({(each.group, each.sequence) for each in self.timeouts}) > 1:
            return HangDiagnosis("unknown", evidence=self._scatter())
        if not self._is_whole_job(self.timeouts):
            why = "the call may belong to a smaller process group, whose members the log does not list"
            return HangDiagnosis("unknown", evidence=[why, *list(self._attempt.lagging.values())[:1]])
        entered = self.waiting | {
            rank
            for (rank, group), at in self._attempt.progress.items()
            if group == DEFAULT_GROUP and at.completed < call.sequence <= at.enqueued
        }
        size = self.size or _gathered_from(call)
        count = max(size or 0, max(self._shown) + 1)
        if count > _MOST_RANKS:
            return HangDiagnosis("unknown", evidence=[f"the log has ranks beyond {_MOST_RANKS:,}, which no job has"])
        everyone = set(range(count))
        if entered == everyone:
            if self.size and len(self._nccl_hosts) == count and len(set(self._nccl_hosts.values())) == 1:
                return HangDiagnosis("one-host", evidence=[f"{ranks_in_words(everyone)} entered it, all on one host"])
            return _all_entered(len(everyone), is_size_known=size is not None)
        aborted = {rank for rank, ended in self._attempt.exits.items() if ended.code == _ABORTED}
        silent = (
            everyone - entered - {rank for rank, _ in self._attempt.progress} - (aborted - self._attempt.stuck.keys())
        )
        if silent and any(sign.kind == "damaged" and sign.rank is None for sign in self._attempt.signs):
            return HangDiagnosis("unknown", evidence=[_DAMAGED])
        silent -= self._innocent
        rest_waited = everyone - silent <= entered | aborted | self._innocent
        holds_all = re.search(_HOLDS_ALL, call.operation) or self.size == len(everyone) == 2
        if silent and rest_waited and holds_all and self._stand_out(silent, len(everyone)):
            crashes = [each.line for each in self._failure.causes if each.rank in silent]
            stuck = [line for rank, line in self._attempt.stuck.items() if rank in silent]
            return HangDiagnosis("silent", sorted(silent), [*crashes, *stuck][:_MOST_QUOTED])
        why = "a launcher may have hidden or killed them, or their log is not here"
        return HangDiagnosis(
            "unknown",
            evidence=[f"the log does not show whether {ranks_in_words(everyone - entered)} entered it: {why}"],
        )

    def _stand_out(self, silent: set[int], size: int) -> bool:
        """True if the silent ranks are few enough to blame: a quarter at most, one host's, or a single rank."""
        if self._omits_repeats or self._lack_a_log(silent):
            return False
        if len(silent) <= MOST_SILENT_SHARE * size:
            return True
        hosts = {self._nccl_hosts.get(rank) for rank in silent}
        on_those = {rank for rank, host in self._nccl_hosts.items() if host in hosts}
        return None not in hosts and len(hosts) == 1 and (silent == on_those or len(silent) == 1)

    def _lack_a_log(self, silent: set[int]) -> bool:
        """Whether nothing shows these ranks, and they are what one missing file would hold."""
        if not silent.isdisjoint(self._shown | self._nccl_hosts.keys() | self._with_a_file):
            return False
        by_file: dict[str, list[int]] = {}
        for each in self.timeouts:
            by_file.setdefault(each.line.file, []).append(each.group_rank)
        if len(by_file) > 1 and len(silent) >= max(map(len, by_file.values())):
            return True
        is_all_absent = silent == set(range(self.size or 0)) - self._nccl_hosts.keys()
        are_whole_hosts = len(silent) == _SMALLEST_HOST * len({rank // _SMALLEST_HOST for rank in silent})
        return are_whole_hosts or (is_all_absent and len(silent) > 1)

    def _is_whole_job(self, timeouts: Collection[Timeout]) -> bool:
        """Whether they waited in the group of all ranks. Before 2.3 no line names the group."""
        if any(each.group == DEFAULT_GROUP for each in timeouts):
            return all(each.group in (DEFAULT_GROUP, None) for each in timeouts)
        if not timeouts:  # as with gloo, whose barrier names ranks of the job
            return True
        if any(each.rank != each.group_rank for each in timeouts):
            return False
        # Another group is the whole job's only if it has too many members to be a part of it.
        is_large = self.size is not None and (2 * len(timeouts) > self.size or self.size == 2)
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


def _all_entered(count: int, is_size_known: bool) -> HangDiagnosis:
    everyone = ranks_in_words(range(count))
    if is_size_known and count > 1:
        return HangDiagnosis("network", evidence=[f"{everyone} entered it, and the job has no others"])
    doubt = f"{everyone} entered it, but the log does not state how many ranks the job has"
    if count % 4:
        return HangDiagnosis("unknown", evidence=[doubt])
    return HangDiagnosis("network", evidence=[f"{doubt}: if it has more, give their logs too"])


def _distinct(timeouts: Collection[Timeout], size: int | None) -> list[Timeout]:
    """Keep one timeout per rank. If no line has a global rank, a rank in a group of over half the job counts as one."""
    ranked: dict[int, Timeout] = {}
    for each in timeouts:
        if each.rank is not None:
            ranked.setdefault(each.rank, each)
    if not ranked and size and (2 * len(timeouts) > size or size == 2):
        return [each._replace(rank=each.group_rank) for each in timeouts]
    known = {each.group_rank for each in ranked.values()}
    return [*ranked.values(), *(each for each in timeouts if each.rank is None and each.group_rank not in known)]


def _gathered_from(call: Timeout) -> int | None:
    """Work out the group's size from an all-gather, whose output is its input times that size."""
    if not call.elements or not min(call.elements) or call.operation not in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"):
        return None
    size, rest = divmod(max(call.elements), min(call.elements))
    return size if not rest and 1 < size <= _MOST_RANKS else None


def waiters_in_words(timeouts: Collection[Timeout]) -> str:
    ranks = [each.rank for each in timeouts if each.rank is not None]
    return ranks_in_words(ranks) if ranks else f"{ranks_in_words(each.group_rank for each in timeouts)} of a group"
