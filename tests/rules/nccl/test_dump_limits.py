"""Dumps in which one detail decides who is blamed."""

import pytest

from hostcheck.collectors.dumps.recorder import parse_pickle
from hostcheck.collectors.dumps.records import (
    Communicator,
    Frame,
    RasCount,
    RasProcess,
    RasRank,
    RasReport,
    Stack,
)
from hostcheck.rules.views.dumps import collectives, lateness, ras, stacks
from tests.dumps import recorders
from tests.golden import assert_golden

PAIRS = {"1": [0, 1], "2": [2, 3]}


def recordings(ranks):
    return {each.rank: parse_pickle(each.as_pickle())._replace(origin=f"trace_{each.rank}") for each in ranks}


def hung(*last, **job):
    """Each argument makes the last calls of one rank. None stands for a rank that wrote no dump."""
    ranks = recorders(len(last), **job)
    found = collectives.diagnose(recordings([calls(each) for each, calls in zip(ranks, last, strict=True) if calls]))
    return found[0] if found else None


def waits(*call, **options):
    return lambda rank: rank.waits(*call, **options)


def idle(rank):
    return rank


def goes_on(rank):
    return rank.call().waits()


def hung_in_gloo(*last, **job):
    return hung(*last, backend="gloo", **job)


def late(delay, *, ranks=(3,), size=4, steps=20, on_time=4, step=100, hosts=None, name="all_reduce", plain=0):
    job = recorders(size, steps=0)
    for each in job:
        each.steps(plain, size=1).steps(on_time, name, after=step)
        each.steps(steps, name, after=step, late=delay * (each.rank in ranks))
    return lateness.diagnose(recordings(job), dict(enumerate(hosts or "")))


def member(number):
    return RasRank(number, RasProcess("192.0.2.61", 100 + number))


def communicator(name="af", size=4, states=None, behind=None):
    ranks, counts = tuple(map(member, range(size))), {}
    if behind is not None:
        rest = tuple(rank for rank in ranks if rank.number != behind)
        counts["AllReduce"] = RasCount(6, len(rest), rest), RasCount(5, 1, (member(behind),))
    return Communicator(name, size, ranks, (), {}, states or {}, counts)


def answers(*communicators, times=1, **fields):
    return ras.diagnose([RasReport(4, communicators, origin="ras.txt", **fields)] * times)


REDUCES = (Frame("all_reduce", "torch/distributed/distributed_c10d.py", 9), Frame("step", "train.py", 4))
BARRIER = (Frame("barrier", "torch/distributed/distributed_c10d.py", 7), Frame("step", "train.py", 5))
QUEUES = (Frame("get", "queue.py", 171), Frame("step", "train.py", 2))
LOADER = (Frame("_worker_loop", "torch/utils/data/_utils/worker.py", 3),)


def own(line, function="load", file="train.py"):
    return (Frame(function, file, line),)


def places(*frames):
    return stacks.diagnose(Stack(100 + rank, each, False, rank) for rank, each in enumerate(frames))


DEAD = (member(2).process,)
WAITS = waits()
# Each case gives its diagnosis, and the severity and the ranks that it must have.
CASES = {
    "one of two is stuck": (lambda: hung(WAITS, goes_on), "warning 0"),
    "two of three are stuck": (lambda: hung(WAITS, WAITS, goes_on), "warning"),
    "two pairs wait for each other": (
        lambda: hung(waits(group="1"), waits(group="2"), groups={"1": [0, 1], "2": [0, 1]}),
        "warning",
    ),
    "a batch has no size to compare": (lambda: hung(WAITS, WAITS, waits("coalesced")), "warning"),
    "a barrier has no payload": (lambda: hung(WAITS, WAITS, waits("barrier")), "critical 2"),
    "a send finds no receive": (lambda: hung(waits("send 0->1"), idle), "warning 1"),
    "five ranks are idle": (lambda: hung(WAITS, *[idle] * 5), "warning 1 2 3 4 5"),
    "two gloo ranks have not retired": (lambda: hung_in_gloo(WAITS, WAITS), "info"),
    "three gloo ranks wait": (lambda: hung_in_gloo(WAITS, WAITS, WAITS), "warning"),
    "one gloo dump of two": (lambda: hung_in_gloo(WAITS, None), "info"),
    "two gloo dumps of three": (lambda: hung_in_gloo(WAITS, WAITS, None), "warning"),
    "a gloo broadcast runs ahead": (lambda: hung_in_gloo(lambda rank: rank.call("broadcast"), idle), ""),
    "gloo lists no members": (lambda: hung_in_gloo(*[waits(group="1")] * 3, groups={"1": [0, 1, 2]}), "warning"),
    "gloo's whole job lacks a dump": (lambda: hung_in_gloo(WAITS, None, WAITS, WAITS, groups=PAIRS), "warning"),
    "twenty milliseconds late": (lambda: late(20), "warning 3"),
    "nineteen milliseconds late": (lambda: late(19), ""),
    "a tenth of a step": (lambda: late(30, step=300), "warning 3"),
    "less than a tenth": (lambda: late(30, step=301), ""),
    "eight late calls": (lambda: late(50, steps=8, on_time=0), "warning 3"),
    "seven late calls": (lambda: late(50, steps=7), ""),
    "a whole step late": (lambda: late(100, on_time=0), ""),
    "a barrier in every other step": (lambda: late(50, name="barrier", steps=8, plain=24), "warning 3"),
    "a rarer barrier": (lambda: late(50, name="barrier", steps=8, plain=25), ""),
    "never on time beside a punctual rank": (lambda: late(50, on_time=0, hosts="aabb"), "warning 3"),
    "never on time on a host of its own": (lambda: late(50, on_time=0, hosts="aaab"), "info"),
    "never on time among three": (lambda: late(50, ranks=[2], size=3, on_time=0), "info"),
    "two are never on time": (lambda: late(50, ranks=[2, 3], on_time=0), "info"),
    "five are late": (lambda: late(50, ranks=range(5), size=10), "warning 0 1 2 3 4"),
    "ras has no data yet": (lambda: answers(has_data=False), "info"),
    "ras was cut before its data": (lambda: answers(has_data=False, is_complete=False), ""),
    "ras calls a rank dead": (lambda: answers(communicator(), unresponsive=DEAD, dead=DEAD), "critical 2"),
    "a small communicator numbers no rank": (lambda: answers(communicator(size=3), unresponsive=DEAD), "critical"),
    "ranks have left": (lambda: answers(communicator(states={member(1): "ABORT", RasRank(2, None): "INIT"})), "info"),
    "behind here and ahead there": (
        lambda: answers(communicator(behind=1), communicator("b0", behind=2), times=2),
        "warning",
    ),
    "a quarter is in a barrier": (lambda: places(*[REDUCES] * 6, BARRIER, BARRIER), "warning 6 7"),
    "more are in a barrier": (lambda: places(*[REDUCES] * 5, BARRIER, BARRIER), "info"),
    "one of two is in a barrier": (lambda: places(REDUCES, BARRIER), "info"),
    "most wait for a queue": (lambda: places(QUEUES, QUEUES, own(1)), "info"),
    "seven other places": (lambda: places(*[REDUCES] * 7, *map(own, range(7))), "warning 7 8 9 10 11 12 13"),
    "a data loader is no rank": (lambda: places(REDUCES, REDUCES, LOADER), "info"),
    "the job's own worker is": (lambda: places(REDUCES, REDUCES, own(1, "_worker_loop", "worker.py")), "warning 2"),
    "so is another file's": (lambda: places(REDUCES, REDUCES, own(1, "_worker_loop", "torch/x.py")), "warning 2"),
}


@pytest.fixture(scope="module")
def diagnoses():
    return {name: diagnose() for name, (diagnose, _) in CASES.items()}


@pytest.mark.parametrize("case", CASES)
def test_the_severity_and_who_is_blamed(case, diagnoses):
    found = diagnoses[case]
    assert (" ".join([found.severity, *map(str, found.ranks)]) if found else "") == CASES[case][1]


def test_the_messages(diagnoses):
    lines = []
    for name, found in diagnoses.items():
        if found:
            lines += [f"# {name}", f"({found.scope}) {found.what}", *(f"  - {line}" for line in found.evidence)]
    assert_golden("dump-limits.txt", "\n".join(lines) + "\n")
