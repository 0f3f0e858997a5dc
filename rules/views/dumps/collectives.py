"""Finds, from flight-recorder dumps, the ranks that a job waits for.

Each rank waits in its oldest unfinished call, for the other members of that call's group. Those may themselves wait in
another group. The cause is where that chain ends.
"""

from collections.abc import Collection, Mapping, Sequence

from hostcheck.collectors.dumps.records import Call, Recording
from hostcheck.rules.finding import Severity
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.dumps.diagnosis import Diagnosis, in_words
from hostcheck.rules.views.dumps.groups import Groups
from hostcheck.rules.views.dumps.stacks import own_frame

_MOST_LINES = 4
_SAME_ORDER = (
    "Make every rank call the same collectives, in the same order and with the same sizes. Look for a branch or a "
    "caught exception on some ranks. The smaller group of ranks is probably the wrong one, but this is not certain."
)
_FIND_WHAT_KEPT_IT = (
    "Find out what delayed the rank: data loading, a checkpoint, or a branch that only it takes. `py-spy dump` "
    "shows that while the job hangs. If the work is only slow, raise the process group's timeout."
)
_CHECK_THE_HOST = "Look for a CUDA error in that rank's output, and run `hostcheck run` on its host."
_CHECK_THE_NETWORK = "Run `hostcheck run` on the job's hosts. If there are several, run `hostcheck probe` between them."


class _Wait:
    """The ranks that wait in one call, and the members of its group that they need."""

    def __init__(self, call: Call, ranks: list[int], others: list[int]) -> None:
        self.call, self.ranks, self.others = call, ranks, others


def diagnose(recordings: Mapping[int, Recording]) -> list[Diagnosis]:
    """Return each cause that the dumps show. The list is empty if no rank waits."""
    job = _Job(recordings)
    if differing := job.different_calls():
        return [differing]
    if moving := job.different_moments():
        return [moving]
    causes = list(filter(None, (job.stopped_ranks(), job.missing_ranks())))
    return causes or list(filter(None, [job.no_rank_is_missing() or job.deadlock()]))


class _Job:
    def __init__(self, recordings: Mapping[int, Recording]) -> None:
        self.recordings, self.groups = recordings, Groups(recordings)
        self.heads = {rank: call for rank in sorted(recordings) if (call := self._waits_in(rank))}
        self.waits = []
        for ranks in group_by(self.heads, self._place_of).values():
            call, inside = self.heads[ranks[0]], set(ranks)
            others = [rank for rank in self.groups.partners(call) if rank not in inside]
            self.waits.append(_Wait(call, ranks, others))
        self.waits.sort(key=lambda wait: -len(wait.ranks))

    def _waits_in(self, rank: int) -> Call | None:
        recording = self.recordings[rank]
        if not (latest := recording.latest) or latest.backend != "gloo":
            return next(iter(recording.unfinished), None)
        # gloo retires a call a moment after it has ended, and also when it has timed out. A call that some member
        # has not entered has not succeeded, and one that another member has left is over.
        for call in recording.unfinished:
            if not (self.groups.all_entered(call) and self.groups.any_finished(call)):
                return call
        return latest if latest.holds_all and not self.groups.all_entered(latest) else None

    def _place_of(self, rank: int) -> tuple[str, int, int | None]:
        """Return a key for the call. A send or a receive has no number that other ranks share."""
        call = self.heads[rank]
        return call.group, call.sequence, None if call.peer is None else rank

    def _waiting(self, wait: _Wait) -> str:
        verb = "waits" if len(wait.ranks) == 1 else "wait"
        origin = self.recordings[wait.ranks[0]].origin
        return f"{origin}: {in_words(wait.ranks)} {verb} in {self.groups.title(wait.call)}{_caller(wait.call)}"

    def _chain(self, first: Sequence[_Wait]) -> list[str]:
        """Describe these waits, and count the ranks that wait elsewhere."""
        shown = first[:_MOST_LINES]
        lines = [self._waiting(wait) for wait in shown]
        if rest := self.heads.keys() - {rank for wait in shown for rank in wait.ranks}:
            lines.append(f"{in_words(rest)} also {'waits' if len(rest) == 1 else 'wait'} in another call")
        return lines

    def different_calls(self) -> Diagnosis | None:
        """Find a collective of one group and number that is not the same on all ranks."""
        made: dict[tuple[str, int], dict[int, Call]] = {}
        for rank, recording in sorted(self.recordings.items()):
            # Under gloo, a call that failed looks finished.
            ended = [group.last for group in recording.groups.values() if group.last.backend == "gloo"]
            for call in (*recording.unfinished, *ended):
                if call.peer is None and call.name != "coalesced":
                    made.setdefault((call.group, call.sequence), {}).setdefault(rank, call)
        for _, calls in sorted(made.items(), key=lambda item: item[0][1]):
            if len({(call.name, call.payload) for call in calls.values()}) > 1:
                return self._sides(calls)
        return None

    def _sides(self, calls: Mapping[int, Call]) -> Diagnosis:
        sides = commonest_first(group_by(calls, lambda rank: _with_payload(calls[rank])))
        evidence = []
        for name, ranks in list(sides.items())[:_MOST_LINES]:
            origin = self.recordings[ranks[0]].origin
            evidence.append(f"{origin}: {in_words(ranks)} called {name}{_caller(calls[ranks[0]])}")
        (usual, most), (other, _), *_ = sides.items()
        title = self.groups.title(calls[most[0]])
        if 2 * len(most) <= len(calls):
            what = f"ranks made different calls at {title}, and the dumps cannot say which side is wrong"
            return Diagnosis("critical", what, _SAME_ORDER, tuple(evidence))
        what = f"called {other} at {title}, where the others called {usual}"
        return Diagnosis("critical", what, _SAME_ORDER, tuple(evidence), tuple(sorted(calls.keys() - set(most))))

    def different_moments(self) -> Diagnosis | None:
        """Find a rank that has finished a call which another has not entered. No single moment looks like that."""
        for name, records in self.groups.records.items():
            ahead = max(records, key=lambda rank: records[rank].passed)
            if behind := [rank for rank in records if records[rank].last.sequence < records[ahead].passed]:
                evidence = (
                    f"{self.recordings[ahead].origin}: rank {ahead} has ended collective {records[ahead].passed} of "
                    f"{self.groups.name(name)}, which {in_words(behind)} had not entered"
                )
                what = (
                    "the dumps were not taken at the same moment: the job was running, its calls failed, or a file "
                    "is older"
                )
                fix = "Dump all ranks while the job hangs, into an empty folder."
                return Diagnosis("info", what, fix, (evidence,))
        return None

    def stopped_ranks(self) -> Diagnosis | None:
        """Find ranks that are still in a call which the others have finished, before those began to wait."""
        stopped = []
        for wait in self.waits:
            ahead = [rank for rank in wait.others if self.groups.has_finished(rank, wait.call)]
            if wait.call.holds_all and len(ahead) >= len(wait.ranks) and self.heads.keys() & ahead:
                stopped.append(wait)
        if not stopped:
            return None
        ranks = sorted(rank for wait in stopped for rank in wait.ranks)
        what = (
            f"did not finish {self.groups.title(stopped[0].call)}, which the rest of the group finished: suspect a "
            "GPU error, or the network link"
        )
        return Diagnosis("warning", what, _CHECK_THE_HOST, tuple(self._chain(stopped)), tuple(ranks))

    def missing_ranks(self) -> Diagnosis | None:
        """Find ranks that others wait for, and that wait for nobody."""
        missing: dict[int, _Wait] = {}
        for wait in self.waits:
            for rank in wait.others:
                is_idle = rank in self.recordings and rank not in self.heads
                if is_idle and not self.groups.has_entered(rank, wait.call):
                    missing.setdefault(rank, wait)
        if not missing:
            return None
        waits = list(dict.fromkeys(missing.values()))
        evidence = [self._idle(rank) for rank in sorted(missing)[:_MOST_LINES]] + self._chain(waits)
        what = f"did not enter {self.groups.title(waits[0].call)}, in which other ranks wait"
        return Diagnosis("warning", what, _FIND_WHAT_KEPT_IT, tuple(evidence), tuple(sorted(missing)))

    def _idle(self, rank: int) -> str:
        recording = self.recordings[rank]
        last = f". Its last was {self.groups.title(recording.latest)}" if recording.latest else ""
        return f"{recording.origin}: rank {rank} is in no call{last}"

    def no_rank_is_missing(self) -> Diagnosis | None:
        """Find a call that every member with a dump has entered, and that holds the job all the same."""
        ends = [wait for wait in self.waits if self._needs_nobody(wait)]
        if not ends:
            return None
        absent = {rank for wait in ends for rank in wait.others if rank not in self.recordings}
        ends.sort(key=lambda wait: absent.isdisjoint(wait.others))
        call, evidence = ends[0].call, tuple(self._chain(ends))
        title = self.groups.title(call)
        # When a gloo job ends well, a rank or two may not have retired the last call yet.
        may_have_ended = call.backend == "gloo" and len(self.heads) <= (1 if absent else 2)
        severity: Severity = "info" if may_have_ended else "warning"
        if absent:
            what = f"ranks wait in {title}, and there is no dump of {in_words(absent)}, which they wait for"
            fix = (
                "Give hostcheck the missing dumps. A rank that wrote none may have died or be stuck: read the end "
                "of its output."
            )
            return Diagnosis(severity, what, fix, evidence)
        if call.group not in self.groups.listed:
            what = f"ranks wait in {title}, and the dumps do not list that group's members"
            return Diagnosis(severity, what, "Give the dumps of all ranks, and their py-spy stacks.", evidence)
        what = f"every member entered {title} and not all finished it: suspect the network, or a stuck GPU"
        return Diagnosis(severity, what, _CHECK_THE_NETWORK, evidence, scope="network")

    def _needs_nobody(self, wait: _Wait) -> bool:
        dumped = [rank for rank in wait.others if rank in self.recordings]
        if not all(self.groups.has_finished(rank, wait.call) for rank in dumped):
            return False
        # If the others have finished it and need nothing more, the dump was only a moment early.
        return not dumped or not self.heads.keys().isdisjoint(dumped)

    def deadlock(self) -> Diagnosis | None:
        """Find calls that wait for each other."""
        cycle = self.waits
        while len(needed := _needed(cycle)) < len(cycle):
            cycle = needed
        if not cycle:
            return None
        evidence = tuple(self._chain(cycle))
        others = sorted(rank for wait in cycle[1:] for rank in wait.ranks)
        if len(cycle[0].ranks) <= len(others):
            what = "ranks wait for each other in different calls, and the dumps cannot say which side is wrong"
            return Diagnosis("warning", what, _SAME_ORDER, evidence)
        own, usual = (self.groups.title(wait.call) for wait in (cycle[1], cycle[0]))
        return Diagnosis(
            "critical", f"called {own} while the others wait in {usual}", _SAME_ORDER, evidence, (*others,)
        )


def _needed(waits: Collection[_Wait]) -> list[_Wait]:
    """Return the waits whose ranks another of these waits needs."""
    wanted = {rank for wait in waits for rank in wait.others}
    return [wait for wait in waits if not wanted.isdisjoint(wait.ranks)]


def _with_payload(call: Call) -> str:
    return f"{call.name} of {call.payload}" if call.payload else call.name


def _caller(call: Call) -> str:
    return f", from {own_frame(call.frames)}" if call.frames else ""
