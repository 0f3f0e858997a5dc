"""What `hostcheck nccl --log` makes of flight-recorder dumps, RAS reports and py-spy dumps."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import dumps
from tests.dumps import BACKWARD, BARRIER, ITEM, LOADING, py_spy, ras_json, ras_text, recorders
from tests.golden import assert_golden
from tests.nccl_logs import crashed, rank_lines, text_of, waiting
from tests.rules.dump_results import alarms, judged

BACKENDS = pytest.mark.parametrize("backend", ["nccl", "gloo"])


def gaps(outcome):
    return " ".join(gap.why for check in outcome.checks for gap in check.unchecked)


def one_is_missing(missing=3, **options):
    return [each if each.rank == missing else each.waits() for each in recorders(**options)]


def stacks(*places, state="idle"):
    return {f"rank{rank}": py_spy(50 + rank, frames, state) for rank, frames in enumerate(places)}


@BACKENDS
def test_the_rank_that_never_entered_is_named(backend):
    assert alarms(one_is_missing(backend=backend)) == [["rank:3"]]
    assert not judged(recorders(backend=backend)).findings


@settings(max_examples=25)
@given(st.integers(2, 4), st.integers(2, 4), st.data(), st.sampled_from(["nccl", "gloo"]), st.booleans())
def test_the_chain_of_waits_ends_at_the_culprit(rows, columns, data, backend, only_active):
    size = rows * columns
    culprit = data.draw(st.integers(0, size - 1))
    groups = {f"row{row}": range(row * columns, (row + 1) * columns) for row in range(rows)}
    groups |= {f"column{column}": range(column, size, columns) for column in range(columns)}
    ranks = recorders(size, backend=backend, groups=groups)
    for each in ranks:
        row, column = f"row{each.rank // columns}", f"column{each.rank % columns}"
        each.call(group=row).call(group=column)
        if each.rank // columns != culprit // columns:
            each.call(group=row).waits(group=column)
        elif each.rank != culprit:
            each.waits(group=row)
    assert alarms([each.only_active() if only_active else each for each in ranks]) == [[f"rank:{culprit}"]]


def test_a_gloo_call_that_timed_out_looks_finished():
    assert alarms([each if each.rank == 1 else each.call() for each in recorders(backend="gloo")]) == [["rank:1"]]


@BACKENDS
@pytest.mark.parametrize("only_active", [False, True])
def test_a_last_call_that_is_not_retired_yet_is_no_hang(backend, only_active):
    ranks = [each.call(is_done=each.rank != 2) for each in recorders(backend=backend)]
    assert not judged([each.only_active() if only_active else each for each in ranks]).findings


def test_dumps_of_a_running_job_raise_no_alarm():
    ranks = [each.steps(3 * each.rank).waits() for each in recorders()]
    (note,) = judged(ranks).findings
    assert not note.is_alarm and "not taken at the same moment" in note.what


@pytest.mark.parametrize("other", [{"name": "broadcast"}, {"size": 8}])
def test_the_rank_with_another_call_is_named(other):
    assert alarms([each.waits(**other if each.rank == 1 else {}) for each in recorders()]) == [["rank:1"]]
    assert alarms([each.waits(**other if each.rank == 1 else {}) for each in recorders(2)]) == [[]]


def test_an_all_to_all_may_have_different_sizes():
    (finding,) = judged([each.waits("all_to_all", size=each.rank) for each in recorders()]).findings
    assert (finding.subjects, finding.scope) == ((), "network")


def test_the_rank_that_calls_two_groups_in_the_other_order_is_named():
    ranks = recorders(groups={"1": range(4)})
    for each in ranks:
        for group in "01" if each.rank else "10":
            each.waits(group=group)
    assert alarms(ranks) == [["rank:0"]]


def test_a_rank_whose_gpu_stopped_is_named():
    ranks = [each.call(is_done=each.rank != 2).waits() for each in recorders()]
    assert alarms(ranks) == [["rank:2"]]


def test_a_receive_leads_to_the_stage_that_does_not_send():
    ranks = recorders(groups={"1": [1, 3]})
    ranks[0].waits(), ranks[2].waits(), ranks[1].waits("recv 0<-1", "1")
    assert alarms(ranks) == [["rank:3"]]


@pytest.mark.parametrize("only_active", [False, True])
def test_the_parts_of_a_finished_batch_are_not_waited_in(only_active):
    ranks = [each.waits(f"send {each.rank}->{1 - each.rank}").call("coalesced") for each in recorders(2)]
    assert not judged([each.only_active() if only_active else each for each in ranks]).findings


def test_a_rank_with_no_dump_is_mentioned_and_not_blamed():
    (finding,) = judged(one_is_missing()[:3]).findings
    assert finding.is_alarm and not finding.subjects and "no dump of rank 3" in finding.what
    assert "no flight-recorder dump of ranks 2-3" in gaps(judged(recorders()[:2]))


def test_an_empty_recorder_is_not_a_pass():
    assert "TORCH_FR_BUFFER_SIZE" in gaps(judged(recorders(steps=0)))


@pytest.mark.parametrize(
    ("places", "state", "expected"),
    [
        ((BACKWARD, BACKWARD, LOADING, BACKWARD), "idle", [["rank:2"]]),
        ((BACKWARD, BARRIER, BACKWARD), "idle", [["rank:1"]]),
        ((BARRIER, BARRIER, ITEM), "active", [["rank:2"]]),
        ((ITEM, ITEM, LOADING), "idle", [["rank:2"]]),
        ((BACKWARD, BACKWARD, ITEM), "active", []),
        ((ITEM, ITEM, ITEM, BACKWARD), "idle", []),
        ((LOADING, LOADING, LOADING, BACKWARD), "idle", []),
        ((BACKWARD, BACKWARD), "idle", []),
    ],
)
def test_stacks_name_the_rank_that_is_elsewhere(places, state, expected):
    assert alarms(**stacks(*places, state=state)) == expected


def test_a_rank_that_has_moved_between_two_looks_is_no_alarm():
    files = stacks(BACKWARD, BACKWARD, LOADING)
    assert alarms(**files | {"rank2": py_spy(52, ITEM) + files["rank2"]}) == []


@pytest.mark.parametrize("report", [ras_text(errors=dumps.ras_missing(2)), ras_json([6, 6, None, 6])])
def test_ras_names_the_rank_that_is_gone(report):
    assert alarms(ras=report) == [["rank:2"]]


def test_ras_names_the_rank_with_an_error_of_its_own():
    assert alarms(ras=ras_json([6] * 4, errors={0: 6, 1: 1})) == [["rank:1"]]


def test_unequal_counts_take_two_readings_that_agree():
    first, later = (ras_text(warnings=dumps.ras_behind(2, count)) for count in (5, 9))
    assert [each.severity for each in judged(ras=first).findings] == ["info"]
    assert alarms(ras=first + later) == []
    assert alarms(ras=first + first) == [["rank:2"]]
    assert alarms(a=ras_json([6, 5, 6]), b=ras_json([6, 5, 6], second=5)) == [["rank:1"]]
    assert alarms(a=ras_json([6, 5, 6]), copy=ras_json([6, 5, 6])) == []


def test_a_clean_or_cut_ras_report_is_not_a_pass():
    assert "whether the network moves data" in gaps(judged(ras=ras_text()))
    assert "cut short" in gaps(judged(ras=ras_json([6, 6, None])[:600]))


def test_all_sources_make_one_finding():
    log = text_of(rank_lines("gpu-02", 3, rank=3), waiting([0]))
    (finding,) = judged(one_is_missing(), log=log, **stacks(BACKWARD, BACKWARD, BACKWARD, LOADING)).findings
    assert (finding.severity, finding.subjects) == ("critical", ("rank:3", "gpu-02"))
    assert all(words in " ".join(finding.evidence) for words in ("trace_3", "load_batch", "waited for"))


def test_an_earlier_error_in_the_log_leads():
    (finding,) = judged(one_is_missing(), log=text_of(crashed(3), waiting([0, 1, 2]))).findings
    assert finding.subjects == ("rank:3",) and "failed earlier" in finding.what


def test_ras_gives_a_stack_its_rank():
    files = {f"dump{pid}": py_spy(pid, LOADING if pid == 102 else BACKWARD) for pid in range(100, 104)}
    assert alarms(**files) == [["pid:102"]]
    assert alarms(ras=ras_json([6] * 4), **files) == [["rank:2"]]


def test_a_pid_alone_gives_no_rank_while_some_ranks_are_unknown():
    files = {f"dump{pid}": py_spy(pid, LOADING if pid == 102 else BACKWARD) for pid in range(100, 104)}
    assert alarms(ras=ras_text(warnings=dumps.ras_behind(2)), **files) == [["pid:102"]]


def test_messages():
    outcomes = [
        judged(one_is_missing(), **stacks(BACKWARD, BACKWARD, BACKWARD, LOADING)),
        judged(one_is_missing()[:3]),
        judged([each.waits("broadcast" if each.rank == 1 else "all_reduce") for each in recorders()]),
        judged([each.call(is_done=each.rank != 2).waits() for each in recorders()]),
        judged([each.waits() for each in recorders()]),
        judged(**stacks(BACKWARD, BARRIER, BACKWARD)),
        judged(ras=ras_json([6, 6, None, 6])),
        judged(ras=ras_json([6, 6, 5, 6])),
    ]
    lines = []
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        lines += [f"{finding.severity.upper()} {finding.rule}: {finding.summary}", *finding.evidence, finding.fix, ""]
    assert_golden("dumps.txt", "\n".join(lines))
