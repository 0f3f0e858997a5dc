"""Decides whether a launch makes progress, and if it does not, which ranks the others wait for."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import Literal, NamedTuple

from hostcheck.collectors.dumps.records import Frame, Stack
from hostcheck.rules.inputs import view
from hostcheck.rules.odd_ones import majority
from hostcheck.rules.views.dumps.stacks import diagnose, waits_for_others
from hostcheck.rules.views.progress.local import IDLE_BYTES_PER_SECOND
from hostcheck.rules.views.progress.meetings import GRACE_SECONDS
from hostcheck.rules.views.sampled.job import SampledJob, SampledLaunch, SampledLaunches, SeenRank
from hostcheck.rules.views.sampled.samples import RankSample

State = Literal["stalled", "starting", "running", "unknown", "ended"]
# Why a launch stands still. "joining" ranks have not met yet, and "alike" ones all wait in the same way.
Reason = Literal["", "gone", "stopped", "suspended", "ras", "elsewhere", "other-call", "alike", "joining"]

_ORDER: tuple[State, ...] = ("stalled", "starting", "running", "unknown", "ended")
_STEADY_SHARE = 0.9  # of the looks. A stack that is read without stopping its process is now and then torn
_RAS_BYTES_PER_SECOND = 1000  # of one rank. NCCL's RAS keeps its own connections alive with less
_JOINING_FUNCTIONS = (
    "init_process_group",
    "_create_c10d_store",
    "_env_rendezvous_handler",
    "_tcp_rendezvous_handler",
    "_new_process_group_helper",
    "_store_based_barrier",
)


class LaunchCondition(NamedTuple):
    """What a launch was doing during the sample."""

    state: State
    why: str = ""  # what shows progress, or why none can be seen
    reason: Reason = ""
    suspects: Sequence[SeenRank] = ()
    waiting: Sequence[SeenRank] = ()


class Conditions(NamedTuple):
    """Each launch of the job with its condition, and the state of the job as a whole."""

    all: list[tuple[SampledLaunch, LaunchCondition]]
    state: State


@view
def conditions(job: SampledJob, launches: SampledLaunches) -> Conditions:
    found = [(launch, _condition(launch)) for launch in launches.all]
    states: list[State] = [condition.state for _, condition in found]
    if job.meetings:
        states.append("starting")
    return Conditions(found, min(states, key=_ORDER.index, default="unknown"))


def _condition(launch: SampledLaunch) -> LaunchCondition:
    alive = [rank for rank in launch.ranks if rank.sample.state != "gone"]
    if not alive:
        return LaunchCondition("ended", "its ranks ended during the sample")
    stopped = [rank for rank in alive if rank.sample.state == "stopped"]
    if len(stopped) == len(alive) and not launch.unseen:
        return LaunchCondition("stalled", reason="suspended")
    if stopped:
        return LaunchCondition("stalled", "", "stopped", stopped, _without(alive, stopped))
    if joining := [rank for rank in alive if _is_steady(rank.sample) and rank.frames[0].function in _JOINING_FUNCTIONS]:
        return LaunchCondition(
            "starting", "", "joining", _without([rank for rank in alive if rank.frames], joining), joining
        )
    sign = _sign_of_progress(launch, alive)
    # Counts that stood still outweigh traffic, which may be a checkpoint's. A rank that missed one answer does not.
    if launch.ras and launch.ras.what and (launch.ras.launched == 0 or not sign):
        known = {rank.sample.number: rank for rank in launch.ranks}
        suspects = [known.get(number) or SeenRank("", RankSample(number, None)) for number in launch.ras.ranks]
        return LaunchCondition("stalled", "", "ras", suspects, _without(alive, suspects))
    return LaunchCondition("running", sign) if sign else _condition_without_progress(launch, alive)


def _condition_without_progress(launch: SampledLaunch, alive: Sequence[SeenRank]) -> LaunchCondition:
    waiting, is_young = _waiting(launch, alive), launch.age < GRACE_SECONDS
    gone = [rank for rank in launch.ranks if rank.sample.state == "gone"]
    if launch.sees_everything:
        gone += [SeenRank("", RankSample(number, None, state="gone")) for number in launch.unseen]
    has_started = not launch.ras or launch.ras.has_started
    if is_young and (not waiting or not has_started):
        return LaunchCondition("starting")
    if not has_started and launch.uses_gpu_collectives and waiting:
        return LaunchCondition(
            "starting", "", "joining", _without([rank for rank in alive if rank.frames], waiting), waiting
        )
    # Ranks also end one by one when a job is done, so the rest must be waiting, or unreadable.
    if gone and (waiting or not any(rank.frames for rank in alive)):
        return LaunchCondition("stalled", "", "gone", gone, alive)
    if not waiting:
        return LaunchCondition("unknown", _why_unknown(alive))
    elsewhere = [rank for rank in _without(alive, waiting) if _is_surely_elsewhere(rank.sample)]
    if elsewhere:
        return LaunchCondition("stalled", "", "elsewhere", elsewhere, waiting)
    if odd := _in_another_call(waiting):
        return LaunchCondition("stalled", "", "other-call", odd, _without(waiting, odd))
    if not _shows_stillness(launch, alive):
        return LaunchCondition(
            "unknown", "its progress cannot be seen, because its collectives do not cross the network"
        )
    return LaunchCondition("stalled", "", "alike", (), waiting)


def _sign_of_progress(launch: SampledLaunch, alive: Sequence[SeenRank]) -> str:
    """Return what shows that the ranks still finish collectives, or nothing."""
    if launch.ras and launch.ras.launched:
        return "NCCL launched new collectives"
    # The median host and the median rank decide, because a single one may also talk to a logger or a file server.
    if launch.network_rates and median_low(launch.network_rates) >= IDLE_BYTES_PER_SECOND:
        return "its hosts exchanged data"
    moved = [rank.sample.peer_bytes for rank in alive if rank.sample.peer_bytes is not None]
    # The answers of RAS also travel over the ranks' connections.
    chatter = _RAS_BYTES_PER_SECOND * launch.seconds if launch.uses_gpu_collectives else 0
    if moved and median_low(moved) > chatter and not launch.ras:
        return "its ranks exchanged data"
    cycling = [rank for rank in alive if _cycles(rank.sample)]
    if 2 * len(cycling) > len(alive):
        return "its ranks entered and left collectives"
    is_alone = len(alive) == 1 and (launch.size or 1) == 1
    return "its one rank moved through its code" if is_alone and len(alive[0].sample.sightings) > 1 else ""


def _cycles(rank: RankSample) -> bool:
    """True if the rank was seen more than once both in a collective and outside of one."""
    looks = sum(sighting.looks for sighting in rank.sightings if waits_for_others(sighting.frames))
    return 1 < looks < rank.looks - 1


def _shows_stillness(launch: SampledLaunch, alive: Sequence[SeenRank]) -> bool:
    """True if the launch's progress would have been seen, had there been any."""
    if not launch.uses_gpu_collectives:
        return any(rank.sample.peer_bytes is not None for rank in alive)
    return bool(launch.network_rates) or (launch.ras is not None and launch.ras.launched is not None)


def _is_steady(rank: RankSample) -> bool:
    return bool(rank.sightings) and rank.sightings[0].looks >= _STEADY_SHARE * rank.looks


def _waiting(launch: SampledLaunch, alive: Sequence[SeenRank]) -> list[SeenRank]:
    """Return the ranks that waited for others throughout the sample."""
    usual = usual_gpu_wait(launch)

    def waits(rank: SeenRank) -> bool:
        load = rank.sample.load
        if launch.uses_gpu_collectives and load and load.spins and (not rank.frames or _is_steady(rank.sample)):
            return True
        if not _is_steady(rank.sample) or (load and not load.spins and not load.is_idle):  # Its GPU computes.
            return False
        is_at_work = bool(rank.sample.written_bytes) or (load is not None and load.is_idle)
        return waits_for_others(rank.frames) or (rank.frames[0] == usual and not is_at_work)

    return list(filter(waits, alive))


def usual_gpu_wait(launch: SampledLaunch) -> Frame | None:
    """Return the line on which most ranks were found. NCCL's calls return at once, so ranks wait on a later line."""
    lines = Counter(rank.frames[0] for rank in launch.ranks if rank.frames)
    return majority(lines) if launch.uses_gpu_collectives else None


def _is_surely_elsewhere(rank: RankSample) -> bool:
    if rank.sightings:
        return not waits_for_others(rank.sightings[0].frames)
    return rank.state == "blocked" or (rank.load is not None and rank.load.is_idle)


def _in_another_call(waiting: Sequence[SeenRank]) -> list[SeenRank]:
    """Return the few ranks that wait in another collective than the rest."""
    stacks = [Stack(None, rank.frames, False, position) for position, rank in enumerate(waiting) if rank.frames]
    diagnosis = diagnose(stacks)
    return [waiting[position] for position in diagnosis.ranks] if diagnosis else []


def _why_unknown(alive: Sequence[SeenRank]) -> str:
    if not any(rank.frames for rank in alive):
        return f"no progress was seen, and the ranks' stacks were not read: {alive[0].sample.why_no_stack}"
    place, count = Counter(rank.place for rank in alive if rank.frames).most_common(1)[0]
    return f"no progress was seen, but no rank stays in one collective. {count} of {len(alive)} ranks are in {place}"


def _without(ranks: Sequence[SeenRank], others: Sequence[SeenRank]) -> list[SeenRank]:
    left_out = set(map(id, others))
    return [rank for rank in ranks if id(rank) not in left_out]
