"""The search of `bisect`, on simulated jobs."""

import random

import pytest

from hostcheck.bisect.options import change_of
from hostcheck.bisect.plan import Clues, make_plan
from hostcheck.bisect.search import Run, Search, Stopped

NICS = [f"mlx5_{number}" for number in range(8)]
HOSTS = [f"gpu-{number:02}" for number in range(1, 33)]


def search(job, hosts=(), variables=(), libraries=(), most_runs=100, **clues):
    """`job` is given a change, and answers whether it works, or with its speed."""
    changes, clues = [], Clues(NICS, **clues)

    def run(options, purpose):
        if len(changes) == most_runs:
            raise Stopped
        changes.append(change_of(options, NICS))
        result = job(changes[-1])
        return Run("ok", result) if isinstance(result, float) else Run("ok" if result else "failed")

    def plan(seeks_speed):
        return make_plan(hosts, dict.fromkeys(variables, "1"), libraries, clues, seeks_speed=seeks_speed)

    answer = Search(run, plan, len(hosts)).answer()
    return answer, change_of(answer.cure, NICS), changes


def has(change, *settings):
    return all(change.set.get(name) == value for name, _, value in (each.partition("=") for each in settings))


def uses(change, nic):
    return nic in change.set.get("NCCL_IB_HCA", f"={nic}")[1:].split(",")


@pytest.mark.parametrize(
    "setting",
    [
        "NCCL_P2P_DISABLE=1",
        "NCCL_SHM_DISABLE=1",
        "NCCL_NVLS_ENABLE=0",
        "NCCL_CUMEM_ENABLE=0",
        "NCCL_NET_GDR_LEVEL=LOC",
        "NCCL_NET_PLUGIN=none",
        "NCCL_PXN_DISABLE=1",
        "NCCL_CROSS_NIC=0",
        "NCCL_ALGO=Ring",
        "NCCL_ALGO=Tree",
        "NCCL_PROTO=Simple",
    ],
)
def test_each_feature_is_found_alone_in_few_runs(setting):
    answer, cure, runs = search(lambda change: has(change, setting))
    assert (answer.result, [f"{name}={value}" for name, value in cure.set.items()]) == ("cured", [setting])
    assert len(runs) <= 25


def test_only_the_protocol_that_fails_is_turned_off():
    _, cure, _ = search(lambda change: change.set.get("NCCL_PROTO") in ("^LL128", "Simple"))
    assert cure.set == {"NCCL_PROTO": "^LL128"}


@pytest.mark.parametrize("broad", ["NCCL_P2P_DISABLE=1", "NCCL_IB_DISABLE=1"])
def test_a_broad_cure_gives_way_to_a_cheaper_one(broad):
    _, cure, _ = search(lambda change: has(change, broad) or has(change, "NCCL_PXN_DISABLE=1"), rules=["roce-mtu"])
    assert cure.set == {"NCCL_PXN_DISABLE": "1"}


def test_two_changes_that_are_both_needed():
    _, cure, _ = search(lambda change: has(change, "NCCL_P2P_DISABLE=1", "NCCL_NVLS_ENABLE=0"))
    assert cure.set == {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}


def test_a_cure_is_found_though_a_change_tried_with_it_breaks_the_job():
    _, cure, _ = search(lambda change: has(change, "NCCL_NVLS_ENABLE=0") and not has(change, "NCCL_ALGO=Ring"))
    assert cure.set == {"NCCL_NVLS_ENABLE": "0"}


def test_a_harmful_variable_beside_one_that_the_job_needs():
    def job(change):
        return "NCCL_B" not in change.unset and ("NCCL_C" in change.unset or has(change, "NCCL_IB_DISABLE=1"))

    _, cure, _ = search(job, variables=["NCCL_A", "NCCL_B", "NCCL_C"])
    assert (cure.set, cure.unset) == ({}, ["NCCL_C"])


@pytest.mark.parametrize("bad", [["gpu-01"], ["gpu-32"], ["gpu-02", "gpu-19"], ["gpu-01", "gpu-09", "gpu-18"]])
def test_every_bad_host_is_named_and_no_other(bad):
    _, cure, runs = search(lambda change: set(bad) <= set(change.without_hosts), HOSTS)
    assert cure.without_hosts == bad
    assert all(len(change.without_hosts) <= len(HOSTS) - 2 for change in runs)


def test_a_job_that_fails_from_a_size_on_blames_no_host():
    answer, _, _ = search(lambda change: len(HOSTS) - len(change.without_hosts) <= 12, HOSTS)
    assert (answer.result, answer.most_hosts_that_work) == ("no-cure", 12)


@pytest.mark.parametrize("bad", NICS)
def test_one_bad_nic_is_left_out_instead_of_all_rdma(bad):
    _, cure, _ = search(lambda change: not uses(change, bad) or has(change, "NCCL_IB_DISABLE=1"))
    assert cure.set == {"NCCL_IB_HCA": "=" + ",".join(nic for nic in NICS if nic != bad)}


def test_another_build_beats_a_slow_workaround():
    def job(change):
        return change.library == "/new" or has(change, "NCCL_P2P_DISABLE=1")

    _, cure, _ = search(job, libraries=["/old", "/new"])
    assert (cure.library, cure.set) == ("/new", {})


def test_what_the_evidence_suggests_is_tried_first():
    _, _, runs = search(lambda change: False, first_error="transport/nvls.cc:254 Cuda failure 1")
    assert runs[2].set == {"NCCL_NVLS_ENABLE": "0"}


def test_what_cannot_matter_is_not_tried():
    _, _, runs = search(lambda change: False, lacks=["network"])
    assert not any(change.set.keys() & {"NCCL_IB_HCA", "NCCL_IB_DISABLE", "NCCL_CROSS_NIC"} for change in runs)


def test_a_job_that_works_is_not_searched():
    answer, _, runs = search(lambda change: True)
    assert (answer.result, len(runs)) == ("not-reproduced", 5)


@pytest.mark.parametrize("failures", range(2, 12))
def test_a_job_that_recovers_by_itself_has_no_cure(failures):
    results = iter([False] * failures + [True] * 100)
    assert search(lambda change: next(results))[0].result == "unstable"


@pytest.mark.parametrize("pattern", ["01", "10", "001", "011", "0011", "0110"])
def test_a_job_that_fails_in_a_cycle_has_no_cure(pattern):
    results = iter(pattern * 100)
    assert search(lambda change: next(results) == "1")[0].result == "unstable"


def test_the_limit_on_runs_leaves_a_lead_that_is_not_called_a_cure():
    answer, _, runs = search(lambda change: has(change, "NCCL_P2P_DISABLE=1"), most_runs=12)
    assert (answer.result, answer.is_complete, len(runs)) == ("no-cure", False, 12)
    assert [option.title for option in answer.lead] == ["peer-to-peer off"]


@pytest.mark.parametrize("failure_rate", [0.2, 0.35, 0.5, 0.65, 0.8, 0.9])
def test_under_one_percent_of_flaky_jobs_get_a_false_cure(failure_rate):
    chance = random.Random(failure_rate)
    results = [search(lambda change: chance.random() >= failure_rate)[0].result for _ in range(300)]
    assert results.count("cured") < 3


def test_a_flaky_job_with_a_real_cure_mostly_gets_it():
    chance = random.Random(1)
    cures = [search(lambda change: has(change, "NCCL_NVLS_ENABLE=0") or chance.random() >= 0.7)[1] for _ in range(100)]
    found = [cure.set for cure in cures if cure.set]
    assert len(found) >= 85 and all(variables == {"NCCL_NVLS_ENABLE": "0"} for variables in found)


def test_the_fastest_change_wins_over_a_small_gain():
    chance = random.Random(1)

    def job(change):
        speed = 100.0 if has(change, "NCCL_PXN_DISABLE=1") else 58.0 if "NCCL_A" in change.unset else 50.0
        return chance.gauss(speed, 0.5)

    answer, cure, _ = search(job, variables=["NCCL_A"])
    assert (cure.set, cure.unset, round(answer.usual_score), round(answer.cured_score)) == (
        {"NCCL_PXN_DISABLE": "1"},
        [],
        50,
        100,
    )


def test_noise_is_not_taken_for_a_gain():
    chance = random.Random(1)
    assert "cured" not in [search(lambda change: chance.gauss(50, 10))[0].result for _ in range(100)]
