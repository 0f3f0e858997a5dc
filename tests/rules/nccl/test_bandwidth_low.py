import itertools

import pytest

from hostcheck.collectors.fact import Known
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.reference_host import ReferenceHost, reference_host
from tests.checking import check
from tests.golden import assert_messages
from tests.nccl_logs import benchmark, read_log, text_of
from tests.rules.results import check_log
from tests.rules.servers import bond

RULE = "nccl-bandwidth-low"
HOSTS = [f"gpu-{number}" for number in range(1, 7)]


def sweep(is_slow, hosts=HOSTS, **options):
    pairs = itertools.combinations(hosts, 2)
    return [line for pair in pairs for line in benchmark(pair, 90 if is_slow(*pair) else 370, gpus=2, **options)]


def against_rails(lines):
    log = read_log(text_of(lines))
    reference = ReferenceHost(Known((400.0,) * 8, "gpu-1"), gpus=8)
    return evaluate([all_rules()[RULE]], "nccl --log", Views(Policy(), log, reference))


def named(*groups):
    return [(each.severity, *each.subjects) for each in check_log(*groups).findings]


def across(first, second):
    return (first < "gpu-3") != (second < "gpu-3")


def test_the_messages():
    assert_messages(
        RULE,
        a_slow_host=check_log(sweep(lambda *pair: "gpu-2" in pair)),
        a_slow_pair=check_log(sweep(lambda *pair: pair == ("gpu-2", "gpu-5"))),
        islands=check_log(sweep(across)),
        below_the_rails=against_rails(benchmark(HOSTS, 190)),
        above_the_rails=against_rails(benchmark(HOSTS[:2], 487)),
        no_fair_test=against_rails(benchmark(HOSTS, 45, "alltoall")),
        nothing_to_compare=check_log(benchmark(HOSTS)),
        below_its_own_minimum=check_log(benchmark(HOSTS)[:-1], ["# Avg bus bandwidth    : 12.5 FAILED"]),
    )


def test_slow_hosts_are_named_and_their_partners_are_not():
    assert named(sweep(lambda *pair: {"gpu-2", "gpu-5"} & set(pair))) == [("warning", "gpu-2"), ("warning", "gpu-5")]
    assert named(sweep(lambda *pair: "gpu-1" in pair, HOSTS[:3])) == [("warning", "gpu-1")]
    assert named(benchmark(["a"], 480), benchmark(["b"], 200)) == [("warning", "b")]


def test_one_slow_run_names_neither_of_its_hosts():
    assert named(benchmark("ab"), benchmark("cd"), benchmark("ef", 90)) == [("warning", "e+f")]
    assert named(benchmark("ab"), benchmark("cd"), benchmark("ac", 90)) == [("warning", "a+c")]


def test_nvlink_racks_are_islands_as_built():
    assert named(sweep(across, model="NVIDIA GB200")) == [("info",)]


@pytest.mark.parametrize("year", [2022, 2025])
@pytest.mark.parametrize(
    "other",
    [
        {"collective": "alltoall"},
        {"gpus": 1},
        {"largest": 64 << 20},
        {"model": "NVIDIA A100-SXM4-80GB"},
        {"hosts": "cde"},
    ],
    ids=str,
)
def test_unlike_runs_are_not_compared(other, year):
    usual = {"collective": "all_gather", "year": year}
    assert not named(benchmark("ab", **usual), benchmark(**usual | {"hosts": "cd", "bus": 45} | other))


def test_a_small_spread_and_other_settings_on_the_same_hosts_are_no_fault():
    assert not named(benchmark("ab"), benchmark("cd", 325), benchmark("cd", 100))


@pytest.mark.parametrize(
    ("run", "result"),
    [
        (benchmark(HOSTS, 321), "pass"),
        (benchmark(HOSTS, 48.9, gpus=1), "pass"),
        (benchmark(HOSTS, 24, gpus=1), "fail"),
        (benchmark(HOSTS, 190, year=2022), "fail"),
        (benchmark(HOSTS, 185, model="NVIDIA A100-SXM4-80GB"), "pass"),
        (benchmark(HOSTS, 20, model="NVIDIA L40S"), "skipped"),
        (benchmark(HOSTS, 100, largest=128 << 20), "skipped"),
        (benchmark(HOSTS[:1], 100), "skipped"),
    ],
)
def test_the_rails_judge_only_a_fair_test(run, result):
    assert against_rails(run).checks[0].result == result


def test_a_run_on_some_gpus_is_held_to_their_share_of_the_rails():
    assert not against_rails(benchmark(HOSTS[:2], 92, gpus=2)).findings
    assert against_rails(benchmark(HOSTS[:2], 92, gpus=8)).findings


@pytest.mark.parametrize(("hosts", "is_judged"), [(16, True), (17, False)])
def test_a_gigabyte_fills_the_rails_of_no_more_than_128_ranks(hosts, is_judged):
    lines = benchmark([f"gpu-{number}" for number in range(hosts)], 92, largest=1 << 30)
    assert bool(against_rails(lines).findings) == is_judged


@pytest.mark.parametrize(("mode", "gbps"), [("802.3ad 4", 800), ("active-backup 1", 400)])
def test_a_bond_counts_with_all_its_sending_members(mode, gbps):
    assert reference_host(check(bond(mode)).report.views, "gpu-01").rail_gbps.value == (gbps,)
