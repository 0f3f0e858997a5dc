"""Joins the ranks' flight-recorder dumps into process groups, and says how far each member has come."""

from collections.abc import Mapping, Sequence

from hostcheck.collectors.dumps.records import Call, GroupRecord, Recording

_WHOLE_JOB = "default_pg"
_NO_DESCRIPTION = ("", "undefined")


class Groups:
    """A job's process groups, by name."""

    def __init__(self, recordings: Mapping[int, Recording]) -> None:
        self._recordings = recordings
        self._descriptions: dict[str, str] = {}
        self._answers: dict[tuple[str, str, int], bool] = {}
        self.listed: dict[str, Sequence[int]] = {}  # the members, where a dump lists them
        self.records: dict[str, dict[int, GroupRecord]] = {}  # by rank
        for rank, recording in sorted(recordings.items()):
            self._descriptions |= recording.descriptions
            self.listed |= recording.members
            for name, record in recording.groups.items():
                self.records.setdefault(name, {})[rank] = record

    def members(self, group: str) -> Sequence[int]:
        """Return a group's global ranks. gloo does not list them, so there they are the ranks that have used it."""
        if group in self.listed:
            return self.listed[group]
        if self._descriptions.get(group) == _WHOLE_JOB:
            return range(max(self._recordings) + 1)
        return list(self.records.get(group, ()))

    def partners(self, call: Call) -> Sequence[int]:
        """Return the ranks that a call needs."""
        members = self.members(call.group)
        if call.peer is None:
            return members
        return members[call.peer : call.peer + 1] if call.group in self.listed else ()

    def has_entered(self, rank: int, call: Call) -> bool:
        """Return whether a rank has made this collective. A send or a receive cannot be matched, so that is False."""
        if call.peer is not None or rank not in self._recordings or call.group not in self.records:
            return False
        records = self.records[call.group]
        if rank in records:
            return records[rank].last.sequence >= call.sequence
        # A dump may hold only the unfinished calls. Its counters have no names, so only a plausible one is believed.
        other = next(iter(records.values()))
        counter = self._recordings[rank].counters.get(other.counter, 0)
        is_taken = any(group.counter == other.counter for group in self._recordings[rank].groups.values())
        return not is_taken and call.sequence <= counter <= max(call.sequence, other.last.sequence)

    def has_finished(self, rank: int, call: Call) -> bool:
        """Return whether a rank has made this collective and is no longer in it."""
        if not self.has_entered(rank, call):
            return False
        own = [each for each in self._recordings[rank].unfinished if each.group == call.group and each.peer is None]
        return not own or own[0].sequence > call.sequence

    def all_entered(self, call: Call) -> bool:
        """Return whether every member that has a dump has made this collective."""
        if (key := ("entered", call.group, call.sequence)) not in self._answers:
            dumped = [rank for rank in self.members(call.group) if rank in self._recordings]
            self._answers[key] = all(self.has_entered(rank, call) for rank in dumped)
        return self._answers[key]

    def any_finished(self, call: Call) -> bool:
        """Return whether some member has finished this collective."""
        if (key := ("finished", call.group, call.sequence)) not in self._answers:
            self._answers[key] = any(self.has_finished(rank, call) for rank in self.members(call.group))
        return self._answers[key]

    def name(self, group: str) -> str:
        """Return a group's name for people."""
        description = self._descriptions.get(group, "")
        if description == _WHOLE_JOB:
            return "the whole job"
        return f"group {group}" + ("" if description in _NO_DESCRIPTION else f" ({description})")

    def title(self, call: Call) -> str:
        """Return a call's name for people, such as "all_reduce 11 of group 3" or "recv from rank 8"."""
        if call.peer is not None:
            partner = f"rank {peer[0]}" if (peer := self.partners(call)) else f"member {call.peer} of its group"
            return f"{call.name} {'to' if call.name == 'send' else 'from'} {partner}"
        is_whole_job = self._descriptions.get(call.group) == _WHOLE_JOB
        return f"{call.name} {call.sequence}" + ("" if is_whole_job else f" of {self.name(call.group)}")
