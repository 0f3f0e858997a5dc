import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.job_log import benchmark as reader
from hostcheck.collectors.job_log.blocks import BLOCK_SIZE
from tests.fuzz.job_logs import LOG_SEEDS, job_log
from tests.nccl_logs import benchmark, info, read_log, text_of

HALF = r"(  +[\d.]+ +[\d.]+ +[\d.]+ +(?:0|N/A|2e-07))(?= |$)"
FORMS = {
    "plain": lambda line: line,
    "srun": lambda line: f" 0: {line}",
    "mpirun": lambda line: "[1,0]<stdout>:" + re.sub(HALF, r"[1,0]<stdout>:\1", line),
    "debug lines between the pieces": lambda line: re.sub(HALF, info("a", "Connected all rings") + r"\n\1", line),
    "docker": lambda line: json.dumps({"log": f"{line}\n", "time": "11:22:33"}),
    "windows": lambda line: f"{line}\r",
    "timestamps": lambda line: f"{line}  2025-10-01 11:22:33",
    "per iteration": lambda line: re.sub(HALF, r"\1  10.5  12.5  12.1  0.50", line).replace("busbw", "busbw i_min"),
}


def log_of(*groups):
    return read_log(text_of(*groups))


@given(
    st.sampled_from([2017, 2019, 2022, 2025]),
    st.sampled_from(list(FORMS)),
    st.integers(100, 90_000),
    st.just(0) | st.integers(BLOCK_SIZE - 2500, BLOCK_SIZE),
)
def test_any_release_in_any_form_gives_its_hosts_and_peak(year, form, hundredths, padding):
    lines = benchmark(["a", "b"], hundredths / 100, gpus=2, year=year) * 2
    runs = log_of(["x" * padding], map(FORMS[form], lines)).runs
    found = [(run.gpus, run.peak.bus_bandwidth, run.peak.size, run.is_finished, run.wrong) for run in runs]
    assert found == [({"a": 2, "b": 2}, hundredths / 100, 8 << 30, True, ())] * 2


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv", "broadcast"])
def test_the_columns_tell_a_collective_that_is_not_named(name, gpus):
    (run,) = log_of(benchmark("ab", 48, name, gpus=gpus, year=2022)).runs
    assert run.collective == (None if name == "broadcast" else name)


def test_rccl_tests_with_only_the_in_place_half():
    (run,) = log_of(
        [
            "#   Rank  0 Pid  71 on  a device  0 [0000:05:00.0] AMD Instinct MI300X",
            "#       size         count      type   redop    root     time   algbw   busbw #wrong",
            "  8589934592    2147483648     float     sum      -1  1.2e+07  181.50  317.62      0",
        ]
    ).runs
    assert (run.model, run.peak.bus_bandwidth) == ("AMD Instinct MI300X", 317.62)


def test_runs_that_wrote_to_one_file_at_once_are_marked():
    first, second = benchmark("ab"), benchmark("cd", 90)
    assert [run.is_mixed for run in log_of(first[:-5], second[:-5], first[-5:], second[-5:]).runs] == [False, True]


def test_runs_past_the_limit_are_not_dropped_in_silence(monkeypatch):
    monkeypatch.setattr(reader, "MOST_RUNS", 1)
    log = log_of(benchmark("ab") * 2)
    assert len(log.runs) == 1 and "job.log" in log.unread


@given(st.sampled_from(LOG_SEEDS), st.integers(0, 4000), st.integers(0, 300), st.binary(max_size=8))
def test_damage_breaks_nothing(seed, at, length, noise):
    job_log(seed[:at] + noise + seed[at + length :])
