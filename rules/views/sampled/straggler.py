"""Finds the rank that is seldom seen waiting, in a sampled job whose other ranks often are."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low

from hostcheck.collectors.dumps.records import Frame
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.dumps.stacks import describe, waits_for_others
from hostcheck.rules.views.sampled.condition import Conditions, usual_gpu_wait
from hostcheck.rules.views.sampled.job import SampledLaunch, SeenRank, names_of

_LEAST_LOOKS = 5
_LEAST_LOST_SHARE = 0.25  # of the time, by which the others wait longer
_CHANCE_OF_A_FALSE_ALARM = 0.001  # in one sample of a whole job
_MOST_LINES = 3


def judge(views: Views) -> Iterator[Finding | Unchecked]:
    """Yield the stragglers of each launch that runs."""
    conditions = views[Conditions]
    running = [launch for launch, condition in conditions.all if condition.state == "running" and len(launch.ranks) > 1]
    if not running:
        raise NotApplicable
    for launch in running:
        seen = [rank for rank in launch.ranks if rank.sample.looks >= _LEAST_LOOKS]
        if len(seen) < len(launch.ranks):
            why = next((rank.sample.why_no_stack for rank in launch.ranks if not rank.frames), "")
            yield Unchecked(launch.ids, str(launch), f"some ranks' stacks were not read: {why or 'too few samples'}")
        elif launch.unseen:
            yield Unchecked(launch.ids, str(launch), "some ranks were not seen")
        if len(seen) > 1:
            yield from _stragglers(launch, seen)


def _stragglers(launch: SampledLaunch, ranks: Sequence[SeenRank]) -> Iterator[Finding]:
    gpu_wait = usual_gpu_wait(launch)
    waits = [_looks_in_waits(rank, gpu_wait) for rank in ranks]
    shares = [looks / rank.sample.looks for rank, looks in zip(ranks, waits, strict=True)]
    usual = sorted(shares)[len(shares) // 2]
    late, others = [], []
    for rank, looks, share in zip(ranks, waits, shares, strict=True):
        is_seldom = share <= usual / 3 and usual - share >= _LEAST_LOST_SHARE
        if is_seldom and _chance_of_at_most(looks, rank.sample.looks, usual) * len(ranks) < _CHANCE_OF_A_FALSE_ALARM:
            late.append((rank, share))
        else:
            others.append(rank)
    suspects = [rank for rank, _ in late]
    is_one_host = len({rank.host for rank in suspects}) == 1 and len({rank.host for rank in ranks}) > 1
    if not late or (len(late) > max(1, len(ranks) // 4) and not is_one_host):
        return
    evidence = []
    for rank, share in late[:_MOST_LINES]:
        evidence.append(f"{names_of([rank])} waited in {share:.0%} of {rank.sample.looks} samples")
        for sighting in rank.sample.sightings[:_MOST_LINES]:
            evidence.append(
                f"it spent {sighting.looks / rank.sample.looks:.0%} of its time in {describe(sighting.frames)}"
            )
    evidence += _what_differs(launch, suspects[0], others)
    verb = "spends" if len(suspects) == 1 else "spend"
    yield warning(
        launch.job.subject(suspects),
        f"{names_of(suspects)} {verb} most of the time in {suspects[0].line}, while the others wait {usual:.0%} of "
        "the time",
        evidence=evidence,
        fix="If the host differs from the others, fix that or run the job without it. Otherwise find out why "
        "that code is slower on this rank: larger inputs, a slow file, or work that only this rank does.",
        peak=usual,
    )


def _looks_in_waits(rank: SeenRank, gpu_wait: Frame | None) -> int:
    sightings = rank.sample.sightings
    return sum(each.looks for each in sightings if waits_for_others(each.frames) or each.frames[0] == gpu_wait)


def _chance_of_at_most(hits: int, looks: int, share: float) -> float:
    """Return the chance of so few hits, for a rank that really waits this share of the time."""
    share = min(share, looks / (looks + 1))  # It was itself measured in that many looks.
    return sum(math.comb(looks, each) * share**each * (1 - share) ** (looks - each) for each in range(hits + 1))


def _what_differs(launch: SampledLaunch, suspect: SeenRank, others: Sequence[SeenRank]) -> list[str]:
    lines, sample = [], suspect.sample
    queued = [rank.sample.queued_share for rank in others if rank.sample.queued_share is not None]
    if queued and sample.queued_share is not None and sample.queued_share > median_low(queued) + 0.1:
        share = f"{sample.queued_share:.0%} of the time, and the others {median_low(queued):.0%}"
        lines.append(f"on CPUs {sample.cpus} it queued for a CPU {share}")
    if sample.load:
        lines.append(str(sample.load))
    reports = launch.job.reports
    if own := reports.get(suspect.host):
        peers = [report for host, report in reports.items() if host != suspect.host]
        alarms = [f"{suspect.host}: {finding.summary}" for finding in own.findings if finding.is_alarm]
        differences = _differences(own.facts, [peer.facts for peer in peers])
        differences += _differences(own.settings or {}, [peer.settings or {} for peer in peers])
        lines += alarms[:_MOST_LINES] + [f"{suspect.host} has {each}" for each in differences[:_MOST_LINES]]
        if peers and not alarms and not differences:
            lines.append(f"{suspect.host} has no alarm, and no setting was found that sets it apart")
    return lines


def _differences(own: Mapping[str, object], peers: Sequence[Mapping[str, object]]) -> list[str]:
    lines = []
    for name, value in own.items():
        usual = Counter(peer.get(name) for peer in peers).most_common(1)
        if usual and usual[0][0] != value and 2 * usual[0][1] > len(peers):
            lines.append(f"{name} {value}, where the others have {usual[0][0] or 'none'}")
    return lines
