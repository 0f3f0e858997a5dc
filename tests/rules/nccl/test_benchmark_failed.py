from tests.golden import assert_messages
from tests.nccl_logs import benchmark
from tests.rules.results import check_log

RULE = "nccl-test-failed"
BEGUN = benchmark("ab")[:-5]


def named(*groups):
    return [(each.rule, *each.subjects) for each in check_log(*groups).findings]


def test_the_messages():
    assert_messages(
        RULE,
        wrong_results=check_log(benchmark("ab", wrong=12)),
        no_such_gpu=check_log(BEGUN, ["a: Test CUDA failure common.cu:891 'invalid device ordinal'"]),
        cut_short=check_log(BEGUN),
    )


def test_right_results_and_an_old_releases_rounding_errors_pass():
    assert not named(benchmark("ab"), benchmark("ab", year=2019))


def test_wrong_results_count_without_the_footer():
    assert named(benchmark("ab", wrong=1)[:-2]) == [(RULE,)]


def test_a_host_is_named_only_if_the_runs_single_it_out():
    wrong = [benchmark("ab", wrong=1), benchmark("ac", wrong=1)]
    assert named(*wrong) == named(benchmark("a", wrong=1)) == [(RULE, "a")]
    assert named(*wrong, benchmark("ad")) == [(RULE,)]
