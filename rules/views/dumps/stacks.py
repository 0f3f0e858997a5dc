"""Groups a job's processes by where their Python stacks are, and finds those that the rest wait for."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hostcheck.collectors.dumps.records import Frame, Stack
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.dumps.diagnosis import Diagnosis, in_words

_MOST_PLACES_SHOWN = 6
_COLLECTIVE_FILES = ("distributed_c10d.py", "_functional_collectives.py", "pynccl.py", "pynccl_wrapper.py")
# Under DDP a rank waits in the backward pass. NCCL's calls return once they are queued, so it waits for the GPU later.
_WAITING_FUNCTIONS = (
    "_engine_run_backward",
    "backward",
    "synchronize",
    "_sync_buffers",
    "_distributed_broadcast_coalesced",
)
_STANDARD_LIBRARY = re.compile(
    r"(?:^|/python3[\d.]*/)(?:(?:threading|queue|selectors|socket|ssl|subprocess|shutil|os|pathlib)\.py"
    r"|(?:multiprocessing|concurrent|asyncio|http|logging)/)|^<frozen"
)
_PYTORCH = re.compile(r"(?:^|/)torch/")
_NOT_A_RANK = {"_worker_loop": "worker.py", "launch_agent": "api.py"}  # a DataLoader's worker, and torchrun


class StackGroup(NamedTuple):
    """The processes whose main threads have the same stack."""

    frames: tuple[Frame, ...]
    stacks: tuple[Stack, ...]

    @property
    def who(self) -> str:
        """Its processes in words."""
        return in_words(*_names_of(self.stacks)) or "a process with no pid"

    def __str__(self) -> str:
        return describe(self.frames)


def waits_for_others(frames: Sequence[Frame]) -> bool:
    """Return whether a stack is inside a call of PyTorch that may wait for other ranks."""
    top = frames[0]
    is_pytorch = _PYTORCH.search(top.file) is not None
    return top.file.endswith(_COLLECTIVE_FILES) or (is_pytorch and _short_name(top) in _WAITING_FUNCTIONS)


def describe(frames: Sequence[Frame]) -> str:
    """Name the innermost frame, and the innermost one outside PyTorch and the standard library."""
    own = own_frame(frames)
    return str(own) if own is frames[0] else f"{frames[0]}, called from {own}"


def own_frame(frames: Sequence[Frame]) -> Frame:
    """Return the innermost frame outside PyTorch and the standard library, or else the innermost of all."""
    return next((frame for frame in frames if not _is_library(frame)), frames[0])


def outline(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Shorten a stack to its innermost frame and the three innermost ones of the job's own code."""
    own = [frame for frame in frames[1:] if not _is_library(frame)]
    return (frames[0], *own[:3])


def places(stacks: Iterable[Stack]) -> list[StackGroup]:
    """Group the stacks, with the largest group first. Launchers and data loaders' workers are left out."""
    latest: dict[object, Stack] = {}
    for number, stack in enumerate(filter(_may_be_rank, stacks)):
        # A pid alone identifies nothing: containers on different hosts give out the same ones.
        key = stack.rank if stack.rank is not None else (stack.host or number, stack.pid)
        latest[key] = stack
    groups = commonest_first(group_by(latest.values(), lambda stack: stack.frames))
    return [StackGroup(frames, tuple(members)) for frames, members in groups.items()]


def diagnose(stacks: Iterable[Stack]) -> Diagnosis | None:
    """Name the ranks that the others wait for. One look cannot prove a hang, so this is a warning at most."""
    stacks = list(stacks)
    found = places(stacks)
    if not found:
        return None
    odd = _odd_places(found)
    rest = [place for place in found if place not in odd]
    evidence = _evidence([*odd[: _MOST_PLACES_SHOWN - 1], *rest, *odd[_MOST_PLACES_SHOWN - 1 :]])
    if not odd:
        what = "every stack is in the same place" if len(found) == 1 else "the stacks are in several places"
        fix = (
            "If the job hangs, give hostcheck the stacks of all its ranks, with the output of `ncclras` or its "
            "flight recorder."
        )
        return Diagnosis("info", f"{what}, so they do not show which rank is the cause", fix, evidence)
    suspects = [stack for place in odd for stack in place.stacks]
    where = f"in {odd[0]}" if len(odd) == 1 else "elsewhere"
    what = f"{'is' if len(suspects) == 1 else 'are'} {where}, while the others wait in {rest[0]}"
    if all(waits_for_others(place.frames) for place in odd):
        fix = (
            "Make every rank call the same collectives in the same order. Look for a branch that only some ranks take."
        )
    else:
        fix = "Find out what that code waits for. If it is only slow, raise the process group's timeout."
    if _looks_stuck(suspects, rest, stacks):
        return Diagnosis("warning", what, fix, evidence, *_names_of(suspects))
    fix = f"A running job can look like this too, so dump the stacks again. If they have not changed: {fix}"
    return Diagnosis("info", what, fix, evidence, *_names_of(suspects))


def _evidence(found: Sequence[StackGroup]) -> tuple[str, ...]:
    lines = []
    for place in found[:_MOST_PLACES_SHOWN]:
        origin = f"{place.stacks[0].origin}: " if place.stacks[0].origin else ""
        lines.append(f"{origin}{place.who} {'is' if len(place.stacks) == 1 else 'are'} in {place}")
    if rest := found[_MOST_PLACES_SHOWN:]:
        lines.append(f"{sum(len(place.stacks) for place in rest)} more processes are in {len(rest)} other places")
    return tuple(lines)


def _looks_stuck(suspects: Sequence[Stack], waiting: Sequence[StackGroup], every_look: Sequence[Stack]) -> bool:
    """Return False where a running job is as likely: a suspect has moved, or most ranks may be working."""
    ranks = {stack.rank for stack in suspects}
    looks = group_by(every_look, lambda stack: stack.rank if stack.rank in ranks and _may_be_rank(stack) else None)
    repeated = [own for own in looks.values() if len(own) > 1]
    if repeated:
        return all(own[-1].frames == own[-2].frames for own in repeated)
    if len(suspects) > sum(len(place.stacks) for place in waiting):
        return False
    largest = waiting[0]
    is_idle = not any(stack.is_active for stack in largest.stacks)
    surely_waits = waits_for_others(largest.frames) and (is_idle or "backward" not in largest.frames[0].function)
    return surely_waits or not any(stack.is_active for stack in suspects)


def _odd_places(found: Sequence[StackGroup]) -> list[StackGroup]:
    """Return the places of the ranks that hold the rest up, or none if the stacks do not show that."""
    total, largest = sum(len(place.stacks) for place in found), found[0]
    has_majority = 2 * len(largest.stacks) > total
    waiting = [place for place in found if waits_for_others(place.frames)]
    # A majority on a line of user code probably waits for its GPUs. One inside the standard library does not.
    if has_majority and not waiting and not _STANDARD_LIBRARY.search(largest.frames[0].file):
        waiting.append(largest)
    if not waiting:
        return []
    if elsewhere := [place for place in found if place not in waiting]:
        return elsewhere
    # All wait. The stages of a pipeline do so in different places, so only a small minority is odd.
    others = total - len(largest.stacks)
    return list(found[1:]) if has_majority and (others == 1 or 4 * others <= total) else []


def _names_of(stacks: Iterable[Stack]) -> tuple[tuple[int, ...], tuple[tuple[str | None, int], ...]]:
    ranks, processes = [], []
    for stack in stacks:
        if stack.rank is not None:
            ranks.append(stack.rank)
        elif stack.pid is not None:
            processes.append((stack.host, stack.pid))
    return tuple(sorted(ranks)), tuple(processes)


def _may_be_rank(stack: Stack) -> bool:
    for frame in stack.frames:
        if (file := _NOT_A_RANK.get(frame.function)) and frame.file.endswith(file) and _PYTORCH.search(frame.file):
            return False
    return bool(stack.frames)


def _is_library(frame: Frame) -> bool:
    return bool(_PYTORCH.search(frame.file) or _STANDARD_LIBRARY.search(frame.file))


def _short_name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]
