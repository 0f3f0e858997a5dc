"""Loses files of fake hosts at random. A fault must never be hidden, and none must be invented."""

import random

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from hostcheck.outputs.report import json, text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.policy import Policy
from hostcheck.state.memory import MANUAL, State
from tests.builder import gpu_server
from tests.checking import Result, later
from tests.damage import DamagedTree
from tests.sick_hosts import FAULTS

ROUNDS = 20


def run(tree, earlier):
    report, state = judge_with_state(collect(Capture(tree, "test")), Policy(), State(), MANUAL, earlier=earlier)
    assert json.render(report) and "\x1b" not in text.render(report, Screen())
    return Result(report, state)


@pytest.mark.parametrize("rule", FAULTS)
def test_damage_never_gives_a_traceback_a_pass_or_a_false_alarm(rule):
    before = gpu_server(2)
    server = later(before)
    FAULTS[rule](server)
    earlier, tree, chance = collect(before.capture()), server.tree(), random.Random(str(rule))
    whole = run(watched := DamagedTree(tree, {}), earlier)
    assert whole.alarms == {rule} - {None}
    paths = sorted(watched.touched - {"/capture.json"})
    for _ in range(ROUNDS):
        damage = {
            path: chance.choice(["error", "rubbish"]) for path in chance.sample(paths, chance.choice([3, 10, 40]))
        }
        result = run(DamagedTree(tree, damage), earlier)
        # Where the class is lost, PFC on another priority still shows as a rail unlike the other.
        assert result.alarms <= whole.alarms | {"qos-inconsistent" * (rule == "pfc-priority-mismatch")}, damage
        assert rule is None or result.results[rule] in ("fail", "skipped"), damage
