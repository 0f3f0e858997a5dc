"""Says where a job's ranks are, for the findings of `hostcheck job`."""

from collections.abc import Sequence

from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.sampled.job import SeenRank, names_of

_MOST_PLACES = 6
_STATES = {"stopped": "stopped", "blocked": "blocked in the kernel (state D)", "gone": "gone"}


def whereabouts(rank: SeenRank) -> str:
    """Return a few words for a rank's state and place."""
    sample = rank.sample
    parts = [_STATES.get(sample.state, ""), rank.place and f"in {rank.place}"]
    return " ".join(filter(None, parts)) or "at an unknown place"


def where_they_are(ranks: Sequence[SeenRank]) -> list[str]:
    """Return a line of evidence for each place that some of the ranks are in."""
    groups = list(commonest_first(group_by(ranks, whereabouts)).items())
    lines = [f"{names_of(members)}: {place}" for place, members in groups[:_MOST_PLACES]]
    if rest := groups[_MOST_PLACES:]:
        lines.append(f"{sum(len(members) for _, members in rest)} more ranks are in {len(rest)} other places")
    return lines


def details(rank: SeenRank) -> list[str]:
    """Return what else is known of a suspect: its process, its callers and its GPU."""
    sample = rank.sample
    if sample.pid is None:
        return []
    calls = ", called from ".join(map(str, rank.frames))
    stack = f"{sample.sightings[0].looks} of {sample.looks} samples found it in {calls}" if calls else ""
    facts = [f"pid {sample.pid}", stack, str(sample.load or "")]
    return [f"{names_of([rank])}: {'; '.join(filter(None, facts))}"]


def the_others(waiting: Sequence[SeenRank]) -> str:
    """Return a clause such as "the other 127 wait in all_reduce (train.py:41)"."""
    who, verb = ("the other rank", "waits") if len(waiting) == 1 else (f"the other {len(waiting)}", "wait")
    return f"{who} {verb}{common_place(waiting)}" if waiting else "no other rank was seen"


def common_place(ranks: Sequence[SeenRank]) -> str:
    """Return " in PLACE" for the place of most of the ranks, or nothing if there is none."""
    groups = commonest_first(group_by(ranks, lambda rank: rank.place or None))
    members = next(iter(groups.values()), [])
    if 2 * len(members) <= len(ranks):
        return ""
    call, line = members[0].frames[0], members[0].line
    name = "the backward pass" if "backward" in call.function else call.function
    return f" in {line}" if line == str(call) else f" in {name}, at {line}"
