import pytest

from hostcheck.outputs.report.changes import changes, standing
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding import Finding, Unchecked, refs_named
from hostcheck.rules.policy import Silence

DOWN = Finding("critical", "mlx5_3", "the port is down", refs_named(["mlx5_3"]), (), "", rule="rdma-port-down")


def outcome(*findings, unchecked=None, explained_by=None):
    gaps = () if unchecked is None else (Unchecked(unchecked, "state", "the read hangs"),)
    return Outcome(findings, (CheckResult(DOWN.rule, "skipped" if gaps else "pass", gaps, explained_by),))


def test_a_finding_is_logged_when_it_appears_and_when_it_clears():
    assert changes(None, outcome(DOWN)) == ["appeared: critical rdma-port-down: mlx5_3: the port is down"]
    assert changes(outcome(DOWN), outcome(DOWN)) == []
    assert changes(outcome(DOWN), outcome()) == ["cleared: critical rdma-port-down: mlx5_3: the port is down"]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("logged 7 corrected errors", "logged 1,200 corrected errors", True),
        ("has 1 link down", "has 2 links down", True),
        ("paused 5.5% of the time", "paused 12% of the time", True),
        ("the link went down once", "the link went down 3 times", True),
        ("runs at x8, not x16", "runs at x4, not x16", True),
        ("bond member eth0 is down", "bond member eth1 is down", False),
        ("NCCL_IB_TC is wrong", "NCCL_IB_SL is wrong", False),
    ],
)
def test_figures_do_not_make_a_finding_new(first, second, is_same):
    lines = changes(outcome(DOWN._replace(what=first)), outcome(DOWN._replace(what=second)))
    assert len(lines) == (0 if is_same else 2)


@pytest.mark.parametrize(
    "blind", [outcome(unchecked=()), outcome(unchecked=("mlx5_3",)), outcome(explained_by="x"), Outcome((), ())]
)
def test_a_finding_outlasts_a_run_that_could_not_judge_it(blind):
    assert changes(outcome(DOWN), blind) == []
    kept = standing(outcome(DOWN), blind)
    assert changes(kept, outcome(DOWN)) == []
    assert changes(kept, outcome())[0].startswith("cleared")


def test_another_device_being_unchecked_holds_nothing():
    assert changes(outcome(DOWN), outcome(unchecked=("mlx5_4",)))[0].startswith("cleared")


def test_a_new_severity_or_a_silence_is_not_called_clearing():
    (line,) = changes(outcome(DOWN._replace(severity="warning")), outcome(DOWN))
    assert line.startswith("changed: critical")
    (line,) = changes(outcome(DOWN), outcome()._replace(silenced=((DOWN, Silence(DOWN.rule, "spare")),)))
    assert line.startswith("silenced")


def test_a_name_cannot_forge_a_line():
    (line,) = changes(None, outcome(DOWN._replace(label="a\n<0>\x1b[2J")))
    assert line.isprintable()
