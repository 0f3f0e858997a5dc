import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.job_log.blocks import BLOCK_SIZE
from tests.golden import assert_messages
from tests.nccl_logs import crashed, signalled, started, timed_out, torch_line, torchrun_summary, waiting, warn
from tests.rules.results import check_log

RULE = "nccl-job-hung"
RESTART = ["I1201 04:13:20.0 9 api.py:889] [default] Worker group FAILED. 3/3 attempts left; will restart worker group"]
STUCK = "[PG 0 Rank 5] ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"
NO_ID = (
    "torch.distributed.DistBackendError: [3] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via "
    "c10d key-value store by key '0', but store->get('0') got error: wait timeout after 600000ms"
)
RELEASES = ("2.2", "2.3", "2.4", "2.6")


def but(*left_out, of=8):
    return [rank for rank in range(of) if rank not in left_out]


def hangs(*groups):
    return [finding for finding in check_log(*groups).findings if finding.rule == RULE]


def blamed(*groups):
    (finding,) = hangs(*groups)
    return list(finding.subjects)


def unfinished(lines, host):
    return [line for line in lines if not (line.startswith(host) and "COMPLETE" in line)]


CASES = {
    "an_earlier_error": ([started(2), crashed(9), waiting(but(9, of=16))], ["rank:9", "gpu-02"]),
    "a_killed_rank": (
        [torchrun_summary("b.example", {9: -9, 8: -15}, "04:02:09"), waiting(but())],
        ["rank:9", "b.example"],
    ),
    "most_ranks_behind": (
        [timed_out(1), signalled(0, 6, 6), signalled(2, 6, 6), signalled(3, 8, 6)],
        ["rank:0", "rank:2"],
    ),
    "another_size": ([waiting(but(2)), timed_out(2, elements=1)], ["rank:2"]),
    "two_equal_sides": ([timed_out(0), timed_out(1, operation="BROADCAST")], []),
    "a_silent_rank": ([waiting(but(3))], ["rank:3"]),
    "all_entered": ([started(2), waiting(range(16))], []),
    "scattered_broadcasts": ([waiting([1], 5, "BROADCAST"), waiting([0, 2, 3], 40, "BROADCAST")], []),
    "one_hosts_file": ([waiting(range(8, 16))], []),
    "a_smaller_group": ([timed_out(21, group=14, in_group=2)], []),
    "a_stuck_watchdog": ([[torch_line(5, STUCK)]], []),
    "only_another_ranks_signal": ([signalled(8, 7, 6)], []),
    "lines_that_are_cut": ([started(1), [line[:130] for line in waiting(but(3))]], []),
    "a_store_that_times_out": ([crashed(3, NO_ID)], ["rank:0"]),
    "a_start_up_that_stalls": ([unfinished(started(3), "gpu-02")], ["gpu-02"]),
}


@pytest.mark.parametrize("name", CASES)
def test_who_is_named(name):
    groups, subjects = CASES[name]
    assert blamed(*groups) == subjects


def test_the_messages():
    cases = {name: check_log(*groups) for name, (groups, _) in CASES.items()}
    assert_messages(RULE, **cases, a_restart_that_went_well=check_log(waiting(but(3)), RESTART))


def test_a_healthy_job_with_routine_warnings_and_errors_passes():
    routine = torch_line(0, "Guessing device ID based on global rank. This can cause a hang")
    outcome = check_log(started(2), [routine, "Traceback (most recent call last):", "ImportError: no wandb"])
    assert {each.rule: each.result for each in outcome.checks}[RULE] == "pass"


@pytest.mark.parametrize(
    "groups",
    [
        [waiting(but(3), 7, "BROADCAST")],
        [waiting(but(3)), torchrun_summary("a", {1: -6, 3: -6})],
        [waiting([0]), torchrun_summary("a", {1: 1, 2: -15})],
        [waiting([0]), crashed(1, "FileNotFoundError: model.pt")],
        [crashed(1, "torch.distributed.DistBackendError: NCCL error"), waiting([0])],
        [timed_out(1, group=3), signalled(0, 2, 2)],
        [timed_out(1, operation="SEND"), signalled(0, 2, 2)],
        [waiting(but(2), 7, "ALLTOALL_BASE"), timed_out(2, 7, "ALLTOALL_BASE", 1)],
        [waiting(range(6), release="2.2"), timed_out(8, elements=1, in_group=0, release="2.2")],
        [waiting(but(3), release="1.13")],
        [waiting(but(3), group=2)],
        [waiting(but(3), release="2.2"), [timed_out(3, release="2.2")[0][:120]]],
        [waiting(but(3)), [timed_out(3)[0].partition("629] ")[2]]],
        [waiting(but(3)), [timed_out(3)[0].partition("Rank 3]")[2]]],
        [waiting([0]), torchrun_summary("a", {1: -11, 0: -6})],
        [*(crashed(rank, "ImportError: no wandb") for rank in range(8)), waiting(but(3), 7, "BROADCAST")],
    ],
    ids=[
        "ahead in a broadcast",
        "hidden, but aborted by its watchdog",
        "the launcher's root cause",
        "an error after the timeout",
        "an error that follows another's",
        "counters of another group",
        "sends count apart",
        "sizes may differ",
        "two groups with one number",
        "no rank in the job",
        "a group of unknown members",
        "its line lost its end",
        "its line lost its prefix",
        "a line that lost its rank",
        "a signal after the timeout",
        "an error that the others survived",
    ],
)
def test_the_innocent_are_not_named(groups):
    assert blamed(*groups) == []


def test_nccls_lines_give_the_size_of_the_job_and_each_ranks_host():
    assert blamed(started(2), waiting(but(15, of=16))) == ["rank:15", "gpu-02"]
    assert blamed(started(2), waiting(but(9, of=16), release="1.13")) == ["rank:9", "gpu-02"]
    assert blamed(started(2), waiting(range(8)))[-2:] == ["rank:15", "gpu-02"]
    assert hangs(waiting(range(7)))[0].scope == "job"


def test_pytorchs_own_report_of_lagging_ranks_counts():
    report = "  [2, 3] finished collective #6, but didn't join collective #7 (count from 1)"
    assert blamed(waiting([0]), [report]) == ["rank:2", "rank:3"]


def test_each_attempt_is_judged_alone():
    second = waiting(but(5), 3, time="05:00:00")
    for between in (RESTART, torchrun_summary("a", {0: -6}), []):
        found = hangs(waiting(but(3)), between, second)
        assert [(each.severity, each.subjects) for each in found] == [
            ("critical", ("rank:3",)),
            ("critical", ("rank:5",)),
        ]
    assert blamed(crashed(3), RESTART, waiting(range(8))) == []


@pytest.mark.parametrize("release", RELEASES)
def test_one_hosts_restart_does_not_part_it_from_the_others(release):
    (finding,) = hangs(waiting(range(8), release=release), RESTART, waiting(range(8, 32), release=release))
    assert (finding.subjects, finding.scope) == ((), "network")


def test_a_start_up_that_failed_or_is_cut_short_has_not_hung():
    assert not hangs(unfinished(started(3), "gpu-02"), [warn("gpu-02", "Bootstrap : no socket interface found")])
    assert not hangs(unfinished(started(3), "gpu"))
    assert [each.severity for each in hangs(unfinished(started(3), ("gpu-01", "gpu-02")))] == ["info"]


def test_lines_that_ray_leaves_out_prove_nothing():
    def merged(lines):
        return [*lines, f"{lines[-1]} [repeated 2x across cluster]"]

    assert not hangs(merged(unfinished(started(3), "gpu-02")))
    assert blamed(merged(waiting(but(3)))) == []


def test_a_release_that_announces_no_start():
    assert blamed([line for line in unfinished(started(2), "gpu-02") if "START" not in line]) == ["gpu-02"]


@given(
    st.sampled_from(RELEASES),
    st.permutations(range(8)),
    st.sampled_from(
        ["{}", "[default0]:{}", "[rank0]:{}", " 3: {}", " 50%|#  | 5/10 [00:01<00:01]{}", '{{"log":"{}\\n"}}']
    ),
    st.just(0) | st.integers(BLOCK_SIZE - 3000, BLOCK_SIZE),
)
def test_the_silent_rank_is_found_in_any_release_order_wrapping_and_block(release, order, wrapping, padding):
    silent = next(rank for rank in order if rank < 7)
    lines = ["x" * padding, *map(wrapping.format, waiting([rank for rank in order if rank != silent], release=release))]
    (finding,) = hangs(lines)
    assert finding.subjects == (f"rank:{silent}",) and "job.log:2: " in finding.evidence[0]


@pytest.mark.parametrize("label", ["0: ", "[rank0]:"])
def test_the_silent_rank_may_have_the_number_in_its_launchers_label(label):
    (finding,) = hangs([label + line for line in waiting(range(1, 8), release="2.2")])
    assert finding.subjects == ("rank:0",)


@given(st.sets(st.integers(0, 15), min_size=1), st.sampled_from(RELEASES))
def test_a_rank_that_waited_is_never_named(ranks, release):
    assert not {f"rank:{rank}" for rank in ranks} & set(blamed(waiting(ranks, release=release)))


def test_the_error_that_stopped_a_rank_is_told_from_one_that_all_survived():
    (finding,) = hangs(*(crashed(rank, "ImportError: no wandb") for rank in range(8)), crashed(3), waiting(but(3)))
    assert finding.subjects == ("rank:3",) and "out of memory" in finding.evidence[0]


def test_without_nccls_lines_the_launcher_gives_the_host():
    summaries = [torchrun_summary("a", {7: -6}), torchrun_summary("b", {14: -6})]
    assert blamed(waiting(but(11, of=16)), *summaries) == ["rank:11", "b"]

    def labelled(label):
        return [f"{label(rank)}: {line}" for rank in but(11, of=16) for line in timed_out(rank)]

    assert blamed(labelled(lambda rank: f"gpu-{rank // 8}")) == ["rank:11", "gpu-1"]
    assert blamed(labelled(lambda rank: "stderr")) == blamed(labelled("task{}".format)) == ["rank:11"]


def test_a_signal_after_an_error_of_nccls_is_no_hang():
    assert not hangs([warn("a", "NET/IB: Got completion from peer 192.0.2.7<1> with status=12")], signalled(2, 7, 6))


def test_a_hang_is_history_once_the_job_has_finished():
    finished = ["I1201 06:00:00.0 9 api.py:879] [default] worker group successfully finished."]
    assert [each.severity for each in hangs(waiting(but(3)), torchrun_summary("a", {0: -6}), finished)] == ["info"]
    assert [each.severity for each in hangs(waiting(but(3)), finished)] == ["critical"]


@given(st.integers(60, 160))
def test_a_log_that_a_terminal_wrapped_names_the_same_rank_or_none(width):
    lines = [*started(1), *waiting(but(3))]
    wrapped = [line[at : at + width] for line in lines for at in range(0, len(line), width)]
    assert blamed(wrapped) == ["rank:3", "gpu-01"] or (width not in (80, 120) and blamed(wrapped) == [])


def test_a_rank_that_no_job_has_is_not_counted_up_to():
    assert "beyond 1,048,576" in hangs(waiting([1, 9_999_999]))[0].evidence[0]


def test_a_host_whose_log_is_not_given_is_not_blamed():
    others = but(*range(8, 16), of=32)
    assert blamed(started(4), waiting(others))[-1] == "gpu-02"
    assert blamed([line for line in started(4) if not line.startswith("gpu-02")], waiting(others)) == []


def test_a_gpu_error_that_the_watchdog_meets_names_its_rank():
    ended = "[PG 0 Rank 9] Process group watchdog thread terminated with exception: "
    fault = torch_line(9, f"{ended}CUDA error: uncorrectable ECC error encountered", "04:02:09")
    assert blamed(started(2), [fault], waiting(range(8))) == ["rank:9", "gpu-02"]
    assert blamed(started(2), [torch_line(9, f"{ended}NCCL error: remote process exited")], waiting([0])) == []


def test_a_job_that_made_calls_has_started_on_a_host_whose_last_lines_are_lost():
    cut = unfinished(started(2), "gpu-02")
    assert blamed(cut, waiting([0, 1], 3, "BROADCAST")) == []
    assert ("gpu-02",) in [each.subjects for each in hangs(cut, waiting([0, 1], 1, "BROADCAST"))]


def test_a_few_ranks_that_name_no_group_may_be_a_smaller_one():
    (finding,) = hangs(started(2), waiting(range(4), release="2.2"))
    assert any("a smaller process group" in line for line in finding.evidence)


def test_a_hang_on_one_host_does_not_blame_the_network():
    (finding,) = hangs(started(1), waiting(range(8)))
    assert finding.scope == "job" and "NCCL_P2P_DISABLE" in finding.fix and "probe" not in finding.fix


def test_timeouts_that_name_no_call_name_only_a_rank_that_was_alive_and_silent():
    gloo = [
        crashed(rank, "RuntimeError: Timed out waiting 30000ms for recv operation to complete") for rank in range(3)
    ]
    assert blamed(*gloo) == [] and "NCCL_DEBUG" not in hangs(*gloo)[0].fix
    assert blamed(*gloo, torchrun_summary("a", {0: 1, 3: -15})) == ["rank:3", "a"]


def test_a_rank_whose_own_file_is_missing_is_not_blamed(hostcheck, tmp_path):
    for rank in but(3):
        (tmp_path / f"rank{rank}.log").write_text("\n".join(timed_out(rank)))
    assert "CRITICAL nccl-job-hung" in (out := hostcheck("nccl", "--log", str(tmp_path)).out) and "rank 3:" not in out
    (tmp_path / "rank3.log").write_text("loading shard 42\n")
    assert "rank 3: never reported" in hostcheck("nccl", "--log", str(tmp_path)).out


def test_a_rank_that_never_joins_is_a_note():
    begun = [line for line in unfinished(started(1), "gpu") if ":4103:" not in line]
    assert [(each.severity, each.subjects) for each in hangs(begun)] == [("info", ("rank:3",))]
