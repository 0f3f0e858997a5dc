"""The limits of what `hostcheck job` concludes from its samples, each with a case on either side."""

from types import SimpleNamespace

import pytest

from hostcheck.collectors.dumps.records import Frame
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.sampled.condition import Conditions
from hostcheck.rules.views.sampled.job import SampledJob
from hostcheck.rules.views.sampled.samples import HostSample, RasSample, Sighting
from tests.golden import assert_golden, messages
from tests.sampled_jobs import (
    ALL_REDUCE,
    BARRIER,
    IDLE,
    ITEM,
    JOB,
    JOINING,
    LOADING,
    SAVING,
    SPINS,
    at,
    launcher,
    samples_of,
    waiting_in,
)

NCCL = {"uses_gpu_collectives": True}
STILL = NCCL | {"network_rate": 0.0}
WAITS, GONE, STOPPED = at(ALL_REDUCE), at(None, state="gone"), at(ALL_REDUCE, state="stopped")
WORKS, EMPTY = SPINS._replace(watts=650), HostSample(10)
BEHIND = RasSample(True, 0, "has launched fewer collectives", "Look.", ("RAS: 6 at 3",), (6,))
BACKWARD = (Frame("_engine_run_backward", "torch/autograd/graph.py", 824), ITEM[0])


def job(samples, reports=None, **fields):
    return SampledJob(JOB, samples, reports or {}, **fields)


def ranks(usual, odd=None, **launch):
    return job(samples_of(usual, odd, **launch))


def half(usual, odd=None, second=None, *, launch=None, **fields):
    """A job of whose two hosts only the first shows ranks."""
    first = samples_of(usual, odd, **launch or {})["gpu-01"]
    return job({"gpu-01": first} | ({"gpu-02": second} if second else {}), **fields)


def launchers(*samples, **fields):
    return job({f"gpu-{number:02}": sample for number, sample in enumerate(samples, 1)}, **fields)


def seen(*looks, **fields):
    """A rank that moved no byte, and that was found so often in each place."""
    return at(None, sightings=tuple(Sighting(*each) for each in looks), **fields)


def in_line(number):
    return at((Frame("load_batch", "train.py", number),))


def judged(sampled):
    views = Views(sampled, Policy())
    return views[Conditions].state, evaluate(rules_of("job"), "job", views)


def verdict(sampled):
    """The job's state, and then the kind of each finding with the ranks and hosts that it blames."""
    state, outcome = judged(sampled)
    blamed = [" ".join([each.kind or each.rule, *each.at_fault("rank", "host")]) for each in outcome.findings]
    return "; ".join([state, *blamed])


TORN = seen((ALL_REDUCE, 18), (BARRIER, 2))
STALLS = {
    "all have ended": (ranks(GONE), "ended"),
    "all are stopped": (ranks(STOPPED), "stalled; suspended"),
    "all that were seen are stopped": (half(STOPPED), "stalled; stopped rank:0 rank:1 rank:2 rank:3 gpu-01"),
    "one of two is stopped": (ranks(at(BACKWARD), {1: STOPPED}, each=1), "stalled; stopped rank:1 gpu-02"),
    "one is gone and the rest are unreadable": (ranks(at(None), {6: GONE}), "stalled; gone rank:6 gpu-02"),
    "one is gone and the rest save": (ranks(at(SAVING), {6: GONE, 7: at(None)}), "unknown"),
    "one is blocked": (ranks(WAITS, {6: at(None, state="blocked")}), "stalled; elsewhere rank:6 gpu-02"),
    "one is unreadable": (ranks(WAITS, {6: at(None)}), "stalled; alike"),
    "one is unreadable and computes": (ranks(WAITS, {6: at(None, load=WORKS)}), "stalled; alike"),
    "two are in one place": (ranks(WAITS, {5: in_line(1), 6: in_line(1)}), "stalled; elsewhere rank:5 rank:6 gpu-02"),
    "seven are in seven places": (
        ranks(WAITS, {number: in_line(number) for number in range(1, 8)}, hosts=1, each=8),
        "stalled; elsewhere rank:1 rank:2 rank:3 rank:4 rank:5 rank:6 rank:7 gpu-01",
    ),
    "the first is in a barrier": (ranks(WAITS, {0: at(BARRIER)}), "stalled; other-call rank:0 gpu-01"),
    "two collectives tie": (ranks(WAITS, dict.fromkeys(range(4), at(BARRIER))), "stalled; alike"),
    "nine looks of ten agree": (ranks(TORN), "stalled; alike"),
    "fewer looks agree": (ranks(seen((ALL_REDUCE, 17), (BARRIER, 3))), "unknown"),
    "one look outside is no progress": (ranks(seen((ALL_REDUCE, 19), (LOADING, 1))), "stalled; alike"),
    "one look inside is no progress": (ranks(seen((LOADING, 19), (ALL_REDUCE, 1))), "unknown"),
    "two looks outside are progress": (ranks(seen((ALL_REDUCE, 18), (LOADING, 2))), "running"),
    "two looks inside are progress": (ranks(seen((LOADING, 18), (ALL_REDUCE, 2))), "running"),
    "half of the ranks cycle": (
        ranks(at(LOADING), dict.fromkeys(range(4), seen((LOADING, 10), (ALL_REDUCE, 10)))),
        "unknown",
    ),
    "a lone rank moves": (ranks(seen((LOADING, 15), (SAVING, 5)), hosts=1, each=1), "running"),
    "a lone rank stays": (ranks(at(LOADING), hosts=1, each=1), "unknown"),
    "one of two ranks moves": (half(seen((LOADING, 15), (SAVING, 5)), launch={"each": 1}), "unknown"),
    "gloo moves a byte": (ranks(at(ALL_REDUCE, peer_bytes=1)), "running"),
    "gloo's bytes are unknown": (ranks(at(ALL_REDUCE, peer_bytes=None)), "unknown"),
    "one rank's bytes are known": (ranks(at(ALL_REDUCE, peer_bytes=None), {0: WAITS}), "stalled; alike"),
    "only the bytes of ras": (ranks(at(ALL_REDUCE, peer_bytes=10_000, quiet_seconds=900), **STILL), "stalled; alike"),
    "more than the bytes of ras": (ranks(at(ALL_REDUCE, peer_bytes=10_001), **STILL), "running"),
    "ras outweighs bytes": (ranks(at(ITEM, peer_bytes=10**6), ras=RasSample(True, 0), **NCCL), "stalled; alike"),
    "ras has no counts": (ranks(at(ITEM), ras=RasSample(True, None), **NCCL), "unknown"),
    "ras outweighs traffic": (ranks(at(ITEM), ras=BEHIND, network_rate=1e9, **NCCL), "stalled; ras rank:6 gpu-02"),
    "ras names a rank that is silent": (
        half(at(ITEM), launch=NCCL | {"ras": BEHIND._replace(launched=None)}, silent={"gpu-02": "no answer"}),
        "stalled; ras rank:6 gpu-02",
    ),
    "ras names no rank": (ranks(at(ITEM), ras=BEHIND._replace(ranks=()), **NCCL), "stalled; ras"),
    "idle rails": (ranks(WAITS, network_rate=9_999.0, still_seconds=700, **NCCL), "stalled; alike"),
    "busy rails": (ranks(WAITS, network_rate=10_000.0, **NCCL), "running"),
    "three gpus idle": (
        ranks(at(ALL_REDUCE, load=SPINS), dict.fromkeys(range(3), at(ALL_REDUCE, load=IDLE)), **STILL),
        "stalled; alike",
    ),
    "four gpus idle": (
        ranks(at(ALL_REDUCE, load=SPINS), dict.fromkeys(range(4), at(ALL_REDUCE, load=IDLE)), **STILL),
        "stalled; alike",
    ),
    "gpus spin under gloo": (ranks(at(ITEM, load=SPINS)), "unknown"),
    "gpus spin while the code moves": (ranks(seen((ITEM, 10), (LOADING, 10), load=SPINS), **STILL), "unknown"),
    "half are on one line": (ranks(at(ITEM), dict.fromkeys(range(4), at(LOADING)), **STILL), "unknown"),
    "young ranks load": (ranks(at(LOADING, age=299)), "starting"),
    "older ranks load": (ranks(at(LOADING, age=300)), "unknown"),
    "young ranks wait": (ranks(at(ALL_REDUCE, age=20)), "stalled; alike"),
    "young ranks wait for nccl": (ranks(at(ALL_REDUCE, age=20), ras=RasSample(False, None), **NCCL), "starting"),
    "a host may hide ranks": (
        half(WAITS, second=EMPTY._replace(why_incomplete="not root"), has_all_hosts=True),
        "stalled; alike",
    ),
    "a listed host is silent": (
        half(WAITS, silent={"gpu-02": "no answer"}, has_all_hosts=True),
        "stalled; alike gpu-02",
    ),
    "a silent host beside a culprit": (
        half(WAITS, {2: at(LOADING)}, EMPTY, silent={"gpu-03": "no answer"}),
        "stalled; elsewhere rank:2 gpu-01",
    ),
    "a silent host with no rank": (job(samples_of(WAITS), silent={"gpu-03": "no answer"}), "stalled; alike"),
    "a task on each host": (
        launchers(*samples_of(WAITS, hosts=1).values(), *samples_of(WAITS, {1: GONE}, hosts=1).values()),
        "stalled; gone rank:1 gpu-02; alike",
    ),
}

JOINS = at(JOINING, age=300)
PORT = {"port": 29501}
STARTS = {
    "ranks within their grace": (ranks(JOINS, {0: at(JOINING, age=299)}), "starting"),
    "ranks past their grace": (ranks(JOINS), "starting; ranks-missing"),
    "an unreadable rank is no suspect": (ranks(JOINS, {0: at(None)}), "starting; ranks-missing"),
    "two ranks prepare": (
        ranks(JOINS, {0: at(LOADING), 1: at(LOADING)}),
        "starting; ranks-missing rank:0 rank:1 gpu-01",
    ),
    "a host of ranks is empty": (half(JOINS, second=EMPTY), "starting; ranks-missing gpu-02"),
    "a late rank beside an empty host": (half(JOINS, {1: at(LOADING)}, EMPTY), "starting; ranks-missing rank:1 gpu-01"),
    "a spare host": (job(samples_of(JOINS) | {"gpu-03": EMPTY}), "starting; ranks-missing"),
    "nccl never starts": (
        ranks(WAITS, {3: at(LOADING), 4: at(None)}, ras=RasSample(False, None), **NCCL),
        "starting; ranks-missing rank:3 gpu-01",
    ),
    "launchers within their grace": (launchers(launcher(0), launcher(1, age=299)), "starting"),
    "launchers past their grace": (launchers(launcher(0), launcher(1, age=300)), "starting; peers-missing"),
    "the store has seen more": (launchers(launcher(0, arrived=2)), "starting; peers-missing"),
    "a pod has not started": (
        launchers(launcher(0), launcher(1), unstarted={"bert-2": "Pending"}),
        "starting; peers-missing bert-2",
    ),
    "either of two hosts": (launchers(launcher(0), launcher(1), EMPTY, EMPTY), "starting; peers-missing"),
    "all came beside a spare host": (launchers(*map(launcher, range(3)), EMPTY), "starting; peers-missing"),
    "nobody serves": (launchers(launcher(1, is_connected=False)), "starting; peers-missing"),
    "the server has not connected": (launchers(launcher(0, is_connected=False)), "starting; peers-missing"),
    "ports differ too soon": (launchers(launcher(0), launcher(1, age=29, **PORT)), "starting"),
    "two ports tie": (launchers(launcher(0), launcher(1, age=30, **PORT)), "starting; options-differ"),
    "sizes and ports differ": (
        launchers(launcher(0), launcher(1), launcher(2, expected=2, **PORT)),
        "starting; options-differ gpu-03",
    ),
    "sizes differ": (launchers(launcher(0, expected=2), launcher(1), launcher(2)), "starting; options-differ gpu-01"),
    "two launches": (
        launchers(*(launcher(number, age=60, expected=2, port=port) for port in (1, 2) for number in (0, 1))),
        "starting",
    ),
    "a launcher of one host": (launchers(launcher(0, age=60), launcher(0, age=60, expected=1, **PORT)), "starting"),
    "a rank is no launcher": (launchers(launcher(0, age=60), launcher(1, age=60, role="rank", **PORT)), "starting"),
    "elastic launchers": (launchers(launcher(None, age=60), launcher(None, age=60)), "starting"),
    "two pairs of twins": (
        launchers(*(launcher(number, expected=4) for number in (1, 1, 2, 2))),
        "starting; same-node-rank",
    ),
}


def reports(*facts):
    return {
        f"gpu-{number:02}": SimpleNamespace(facts=each, settings={"mtu": each.get("bios")}, findings=())
        for number, each in enumerate(facts, 1)
    }


def late(*numbers, usual=17, looks=1, **launch):
    return samples_of(waiting_in(usual), dict.fromkeys(numbers, waiting_in(looks)), **launch)


def queuing(share):
    odd = waiting_in(1, queued_share=share, cpus="7", load=IDLE)
    return ranks(waiting_in(17, queued_share=0.25), {6: odd})


def sampled_for(looks, others=50):
    return ranks(seen((ALL_REDUCE, others), peer_bytes=9), {6: seen((LOADING, looks), peer_bytes=9)})


def shares(usual, odd):
    """Ranks that wait in so many of 240 looks, so that chance explains nothing."""
    usual, odd = (seen((LOADING, 240 - looks), (ALL_REDUCE, looks), peer_bytes=9) for looks in (usual, odd))
    return ranks(usual, {6: odd})


OLD, NEW = {"bios": "1.0"}, {"bios": "1.4"}
RANK_6 = "running; job-straggler rank:6 gpu-02"
STRAGGLERS = {
    "a third as often": (shares(180, 60), RANK_6),
    "more than a third": (shares(180, 61), "running"),
    "a quarter of the time is lost": (shares(60, 0), RANK_6),
    "less is lost": (shares(59, 0), "running"),
    "chance explains it": (job(late(6, usual=12, looks=4)), "running"),
    "chance does not": (job(late(6, usual=12, looks=3)), RANK_6),
    "too few looks": (sampled_for(4), "running"),
    "enough looks": (sampled_for(6), RANK_6),
    "a quarter of the ranks": (job(late(1, 6)), "running; job-straggler rank:1 rank:6 gpu-01 gpu-02"),
    "more than a quarter": (job(late(1, 5, 6)), "running"),
    "a whole host": (job(late(4, 5, 6, 7)), "running; job-straggler rank:4 rank:5 rank:6 rank:7 gpu-02"),
    "many on the only host": (job(late(1, 5, 6, hosts=1, each=8)), "running"),
    "one of two": (job(late(1, hosts=1, each=2)), "running; job-straggler rank:1 gpu-01"),
    "two of three": (job(late(1, 2, hosts=1, each=3)), "running"),
    "the others wait for their gpus": (ranks(at(ITEM), {6: at(LOADING)}, network_rate=1e9, **NCCL), RANK_6),
    "a rank is unreadable": (ranks(waiting_in(17), {0: at(None), 6: waiting_in(1)}), RANK_6),
    "a host is unseen": (half(waiting_in(17)), "running"),
    "it queues a little more": (queuing(0.35), RANK_6),
    "it queues much more": (queuing(0.36), RANK_6),
    "its host differs": (job(late(6, hosts=3), reports(NEW, OLD, NEW)), RANK_6),
    "only its host has a fact": (job(late(6, hosts=3), reports({}, OLD, {})), RANK_6),
    "all hosts differ": (job(late(6, hosts=3), reports(NEW, OLD, {"bios": "1.2"})), RANK_6),
    "only its host has a report": (job(late(6), {"gpu-02": reports(OLD)["gpu-01"]}), RANK_6),
}
CASES = STALLS | STARTS | STRAGGLERS


@pytest.mark.parametrize("case", CASES)
def test_the_state_and_who_is_blamed(case):
    sampled, expected = CASES[case]
    assert verdict(sampled) == expected


def test_the_messages():
    assert_golden("sampled.txt", messages({name: judged(sampled)[1] for name, (sampled, _) in CASES.items()}))
