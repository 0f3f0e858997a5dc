"""The record of faults, as the journal shows it."""

import pytest

from hostcheck.outputs.report.changes import journal_lines
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding import Finding, Unchecked, refs_named
from hostcheck.rules.policy import Silence
from hostcheck.state.check import Check
from hostcheck.state.faults import Record
from hostcheck.state.moment import Moment

DOWN = Finding("critical", "mlx5_3", "the port is down", refs_named(["mlx5_3"]), (), "", (), "node", "rdma-port-down")
APPEARED, CLEARED = (f"{kind}: critical rdma-port-down: mlx5_3: the port is down" for kind in ("appeared", "cleared"))


def outcome(*findings, unchecked=None, explained_by=None):
    gaps = () if unchecked is None else (Unchecked(unchecked, "state", "the read hangs"),)
    return Outcome(findings, (CheckResult(DOWN.rule, "skipped" if gaps else "pass", gaps, explained_by),))


class Journal:
    def __init__(self, *outcomes):
        self.record, self.uptime = Record(), 1000
        for result in outcomes:
            self.check(result)

    @property
    def now(self):
        return Moment("boot", self.uptime, 1e9 + self.uptime)

    def check(self, result, track="timer", after=100):
        self.uptime += after
        before, self.record = self.record, self.record.after(Check(result, self.now), track)
        return journal_lines(before.changes_until(self.record, result, track))


def test_a_finding_is_logged_when_it_appears_and_when_it_clears():
    journal = Journal()
    results = (outcome(DOWN), outcome(DOWN), outcome(), outcome())
    assert [journal.check(result) for result in results] == [[APPEARED], [], [CLEARED], []]


def test_only_another_id_makes_a_finding_new():
    journal = Journal(outcome(DOWN._replace(severity="warning", what="moved 950 GB")))
    assert journal.check(outcome(DOWN._replace(severity="warning", what="moved 1.2 TB"))) == []
    assert len(journal.check(outcome(DOWN._replace(severity="warning", kind="member")))) == 2


@pytest.mark.parametrize(
    "blind", [outcome(unchecked=()), outcome(unchecked=("mlx5_3",)), outcome(explained_by="x"), Outcome((), ())]
)
def test_a_finding_outlasts_a_run_that_could_not_judge_it(blind):
    journal = Journal(outcome(DOWN))
    assert [journal.check(result) for result in (blind, outcome(DOWN), blind, outcome())] == [[], [], [], [CLEARED]]


def test_another_device_being_unchecked_holds_nothing():
    assert Journal(outcome(DOWN)).check(outcome(unchecked=("mlx5_4",))) == [CLEARED]


@pytest.mark.parametrize("first", ["info", "warning"])
def test_a_new_severity_is_not_called_clearing(first):
    (line,) = Journal(outcome(DOWN._replace(severity=first))).check(outcome(DOWN))
    assert line.startswith("changed: critical")


def test_a_silence_is_logged_once_and_the_end_behind_it_is_not():
    journal, silenced = Journal(outcome(DOWN)), outcome()._replace(silenced=((DOWN, Silence(DOWN.rule, "spare")),))
    lines = [journal.check(result) for result in (silenced, silenced, outcome())]
    assert lines == [[APPEARED.replace("appeared", "silenced")], [], []]


def test_the_timer_and_serve_each_log_one_fault():
    journal = Journal()
    for result, line in ((outcome(DOWN), APPEARED), (outcome(), CLEARED)):
        assert journal.check(result, "serve") == journal.check(result, "timer") == [line]
    assert not journal.record.open


def test_a_track_that_has_stopped_keeps_no_fault_open_and_logs_its_end_later():
    journal = Journal(outcome(DOWN))
    journal.check(outcome(), "serve", after=700)
    assert not journal.record.open
    assert journal.check(outcome()) == [CLEARED]


def test_a_manual_run_neither_opens_nor_ends_a_fault():
    journal = Journal()
    journal.check(outcome(DOWN), None)
    assert not journal.record.open
    journal.check(outcome(DOWN))
    journal.check(outcome(), None, after=700)
    assert journal.record.open


def test_a_name_cannot_forge_a_line():
    (line,) = Journal().check(outcome(DOWN._replace(label="a\n<0>\x1b[2J")))
    assert line.isprintable()
