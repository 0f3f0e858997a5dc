"""`job-straggler` on flight-recorder dumps."""

import pytest

from tests import dumps
from tests.dumps import recorders
from tests.rules.dump_results import alarms

PAIRS = {"1": [0, 1], "2": [2, 3]}


def late(delays, steps=20, on_time=4, **options):
    """`delays` gives a rank's and a step's delay in milliseconds."""
    ranks = recorders(steps=on_time, **options)
    for each in ranks:
        for step in range(steps):
            each.call(after=500, late=delays(each.rank, step)).call(size=1, after=1, late=delays(None, step))
    return ranks


LATE = {
    "one_rank": (lambda rank, step: 300 * (rank == 3), [["rank:3"]]),
    "a_whole_host": (lambda rank, step: 300 * (rank in (2, 3)), [["rank:2", "rank:3"]]),
    "since_halfway": (lambda rank, step: 300 * (rank == 0 and step >= 10), [["rank:0"]]),
    "each_in_turn": (lambda rank, step: 300 * (rank == step % 4), []),
    "at_checkpoints": (lambda rank, step: 5000 * (rank == 0 and step % 2), []),
    "only_while_warming_up": (lambda rank, step: 300 * (rank == 0 and step < 10), []),
    "a_small_part_of_the_step": (lambda rank, step: 25 * (rank == 3), []),
}


@pytest.mark.parametrize("case", LATE)
def test_only_a_rank_that_is_late_at_every_step_is_a_straggler(case):
    delays, expected = LATE[case]
    assert alarms(late(delays)) == expected


@pytest.mark.parametrize("error", [-60_000, -80, 80, 60_000])
def test_a_hosts_wrong_clock_is_no_straggler_and_hides_none(error):
    def on_two_hosts(delay):
        ranks = recorders(steps=0)
        for each in ranks:
            each.now += error * dumps.MILLISECOND * (each.rank > 1)
            each.steps(5).steps(20, late=delay * (each.rank == 3))
        return ranks

    assert alarms(on_two_hosts(0)) == []
    assert alarms(on_two_hosts(50)) == [["rank:3"]]


def test_a_rank_that_was_never_on_time_is_a_straggler_unless_it_is_later_than_a_step():
    assert alarms([each.steps(20, late=60 * (each.rank == 1)) for each in recorders(steps=0)]) == [["rank:1"]]
    assert alarms([each.steps(20, late=900 * (each.rank == 1)) for each in recorders(steps=0)]) == []


def test_a_rank_that_the_straggler_delays_is_not_named():
    ranks = recorders(groups=PAIRS)
    for each in ranks:
        pair = "1" if each.rank < 2 else "2"
        each.steps(3, group=pair)
        for _ in range(20):
            each.call(group=pair, late=80 * (each.rank == 3)).call(late=80 * (each.rank > 1))
    assert alarms(ranks) == [["rank:3"]]


def test_the_stages_of_a_pipeline_are_not_compared():
    ranks = late(lambda rank, step: 300 * (rank == 0), size=2)
    assert alarms(ranks) == [["rank:0"]]
    assert alarms([ranks[0].call("send 0->1"), ranks[1].call("recv 1<-0")]) == []
