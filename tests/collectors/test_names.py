import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.names import fold, matches, unfold

NICS = [f"mlx5_{number}" for number in range(13)]


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("mlx5_[0,3-6,9-11]", [0, 3, 4, 5, 6, 9, 10, 11]),
        ("mlx5_[10-12]", [10, 11, 12]),
        ("mlx5_0, mlx5_[2-3]", [0, 2, 3]),
        ("mlx5_[0134]", [0, 1, 3, 4]),
        ("mlx5_[!1-8]", [0, 9]),
        ("mlx5_1?", [10, 11, 12]),
    ],
)
def test_a_printed_list_means_just_its_names_and_other_brackets_are_globs(pattern, numbers):
    assert [name for name in NICS if matches(name, pattern)] == [NICS[number] for number in numbers]


def test_a_range_keeps_its_zeros():
    hosts = ["gpu-08", "gpu-09", "gpu-9", "gpu-10", "gpu-12", "gpu-13", "gpu-1"]
    assert [host for host in hosts if matches(host, "gpu-[09-12]")] == ["gpu-09", "gpu-10", "gpu-12"]


@given(st.sets(st.integers(0, 120), min_size=1, max_size=12), st.sampled_from(["mlx5_{}", "gpu-{:03}", "r{:02}n1"]))
def test_what_is_folded_reads_back(numbers, form):
    names = {form.format(number) for number in numbers}
    folded = fold(names)
    assert {name for name in map(form.format, range(130)) if matches(name, folded)} == names
    assert set(unfold(folded)) == names


def test_a_glob_spells_out_no_name():
    assert unfold("mlx5_*, mlx5_[!8], stor0") == ["stor0"]
