import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.job_log.wrapping import unwrapped
from tests.nccl_logs import benchmark, crashed, started, torchrun_summary, waiting
from tests.rules.results import check_log

LINES = [*started(1), *benchmark("ab"), *crashed(3), *waiting(range(3)), *torchrun_summary("a", {0: -6})]


@given(st.integers(0, len(LINES)), st.integers(0, 60), st.sampled_from(["", " 0: "]))
def test_no_part_of_a_whole_log_is_taken_for_wrapped(start, length, label):
    lines = [label + line for line in LINES[start : start + length]]
    assert unwrapped(lines) == lines


def test_rejoined_lines_keep_their_numbers():
    lines = [line for line in LINES if len(line) % 80]
    pieces = [[line[at : at + 80] for at in range(0, len(line), 80)] for line in lines]
    expected = [each for line, own in zip(lines, pieces, strict=True) for each in (line, *[""] * (len(own) - 1))]
    assert unwrapped([piece for own in pieces for piece in own]) == expected


@pytest.mark.parametrize("width", range(66, 116, 7))
def test_a_table_that_is_cut_shows_no_wrong_values(width):
    assert not check_log([line[:width] for line in benchmark("ab")]).findings


def test_a_footer_alone_shows_wrong_values():
    assert [each.rule for each in check_log(benchmark("ab", wrong=3)[-2:]).findings] == ["nccl-test-failed"]


@pytest.mark.parametrize("label", ["", " 0: "])
def test_a_heading_as_wide_as_its_rows_is_not_wrapped(label):
    heading = ["#   out-of-place   in-place", "#  size  count  busbw #wrong", "#  (B)  (elements)  (GB/s)"]
    lines = [label + line.rjust(116) for line in (*heading, "8  2  float  sum  -1  45.1  0.00  0.00  0")]
    assert unwrapped(lines) == lines
