import random

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.outputs.job import html, text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.views.sampled.samples import HostSample, RasSample
from tests.builder import gpu_server
from tests.fleets import report_of
from tests.golden import assert_golden
from tests.sampled_jobs import (
    ALL_REDUCE,
    BARRIER,
    IDLE,
    ITEM,
    JOINING,
    LOADING,
    SAVING,
    SPINS,
    at,
    judge,
    launcher,
    samples_of,
    waiting_in,
)

NCCL = {"uses_gpu_collectives": True}
BEHIND = RasSample(True, 0, "launched fewer collectives than the rest", "Look.", ("RAS: 6 at 3",), (6,))
WAITS = at(ALL_REDUCE)


def first_host(samples):
    return {"gpu-01": samples["gpu-01"]}


def causes(report):
    """Return the rule, the host and the ranks of each cause."""
    return [(each.rule, each.host, [name for name in each.subjects if "rank:" in name]) for each in report.causes]


STALLS = {
    "elsewhere": samples_of(WAITS, {6: at(LOADING)}),
    "stopped in the collective": samples_of(WAITS, {6: at(ALL_REDUCE, state="stopped")}),
    "gone": samples_of(WAITS, {6: at(None, state="gone")}),
    "in another collective": samples_of(WAITS, {6: at(BARRIER)}),
    "a logger's connection is no progress": samples_of(WAITS, {6: at(LOADING, peer_bytes=10**7)}),
    "the others wait for their GPUs": samples_of(at(ITEM), {6: at(LOADING)}, **NCCL),
    "only RAS tells": samples_of(at(ITEM), ras=BEHIND, **NCCL),
    "only the GPUs tell": samples_of(at(None, load=SPINS), {6: at(None, load=IDLE)}, network_rate=0.0, **NCCL),
}


@pytest.mark.parametrize("case", STALLS)
def test_the_rank_that_holds_the_job_up_is_the_one_cause(case):
    report = judge(STALLS[case])
    assert (report.state, causes(report)) == ("stalled", [("job-stalled", "gpu-02", ["rank:6"])])
    assert list(report.causes[0].victims) == ["gpu-01"]


QUIET = {
    "running": (samples_of(waiting_in(8)), "running"),
    "all save a checkpoint": (samples_of(at(SAVING, written_bytes=10**9), {0: at(LOADING)}, **NCCL), "unknown"),
    "an idle server": (samples_of(at(ITEM, load=IDLE), {0: at(LOADING)}, network_rate=0.0, **NCCL), "unknown"),
    "a long backward pass": (
        samples_of(at(ALL_REDUCE, load=SPINS._replace(watts=650)), network_rate=0.0, **NCCL),
        "unknown",
    ),
    "one late RAS answer": (
        samples_of(at(ITEM), ras=BEHIND._replace(launched=None), network_rate=1e9, **NCCL),
        "running",
    ),
    "on NVLink": (samples_of(at(ITEM), hosts=1, **NCCL), "unknown"),
    "RAS counts rise": (samples_of(at(ITEM), ras=RasSample(True, 40), **NCCL), "running"),
    "the rails move": (samples_of(at(ITEM), network_rate=1e9, **NCCL), "running"),
    "no stacks": (samples_of(at(None)), "unknown"),
    "young ranks meet": (samples_of(at(JOINING, age=30), {0: at(LOADING, age=30)}), "starting"),
    "a young launcher": ({"gpu-01": launcher(0, age=20), "gpu-02": HostSample(10)}, "starting"),
    "the stages of a pipeline": (samples_of(waiting_in(18), dict.fromkeys((0, 3, 4), waiting_in(0))), "running"),
}


@pytest.mark.parametrize("case", QUIET)
def test_a_job_that_may_be_well_has_no_alarm_and_passes_only_if_it_runs(case):
    samples, state = QUIET[case]
    report = judge(samples)
    assert (report.state, report.outcome.status, report.causes) == (state, 0, [])
    (stalled,) = [check for check in report.outcome.checks if check.rule == "job-stalled"]
    assert (stalled.result == "pass") == (state == "running")


def test_chance_makes_no_straggler_among_many_ranks():
    chance = random.Random(1)
    for share in (0.3, 0.5, 0.8):
        ranks = {number: waiting_in(sum(chance.random() < share for _ in range(20))) for number in range(512)}
        assert not judge(samples_of(None, ranks, hosts=2, each=256)).causes


def test_ranks_that_only_wait_are_never_blamed():
    report = judge(first_host(samples_of(WAITS)))
    assert (report.state, causes(report)) == ("stalled", [("job-stalled", None, [])])


def test_a_silent_host_is_the_cause_where_all_the_others_wait():
    report = judge(first_host(samples_of(WAITS)), silent={"gpu-02": "it did not answer in 18 s"})
    assert causes(report) == [("job-stalled", "gpu-02", [])]
    assert report.outcome.coverage == "partial"


def test_ranks_that_no_host_of_the_allocation_has_are_gone():
    report = judge(samples_of(WAITS) | {"gpu-02": HostSample(10)}, has_all_hosts=True)
    assert causes(report) == [("job-stalled", "gpu-02", [f"rank:{number}" for number in range(4, 8)])]


def with_port_down():
    server = gpu_server(2)
    server.nics[1].state = "DOWN"
    return report_of(server)


def test_a_hosts_fault_explains_why_all_ranks_wait_alike():
    report = judge(samples_of(WAITS), {"gpu-02": with_port_down()})
    assert causes(report) == [("rdma-port-down", "gpu-02", [])]


@pytest.mark.parametrize(
    "samples, kind, host",
    [
        ([launcher(0), launcher(1), HostSample(10)], "peers-missing", "gpu-03"),
        ([launcher(0), launcher(1, is_connected=False), launcher(2)], "peers-missing", "gpu-02"),
        ([launcher(0), launcher(1), launcher(2, port=29501)], "options-differ", "gpu-03"),
        ([launcher(0), launcher(1), launcher(1)], "same-node-rank", None),
        (
            [launcher(0), launcher(1), launcher(0, is_own_address=False, reaches_another_host=True)],
            "second-master",
            "gpu-03",
        ),
        ([*samples_of(at(JOINING), {5: at(LOADING)}).values()], "ranks-missing", "gpu-02"),
    ],
)
def test_a_stuck_rendezvous_names_the_host_that_is_at_fault(samples, kind, host):
    report = judge({f"gpu-{number:02}": sample for number, sample in enumerate(samples, 1)})
    assert [finding.kind for finding in report.outcome.findings] == [kind]
    assert [(cause.rule, cause.host) for cause in report.causes] == [("job-rendezvous-stuck", host)]


def test_without_an_id_the_job_on_most_hosts_is_meant_and_a_tie_is_refused():
    samples, other = samples_of(waiting_in(8)), samples_of(WAITS, {1: at(LOADING)}, job="slurm:4712")

    def both(host):
        return samples[host]._replace(launches=samples[host].launches + other[host].launches)

    report = judge(samples | {"gpu-01": both("gpu-01")}, names=())
    assert (report.job.id, report.state, len(report.ranks)) == ("slurm:4711", "running", 8)
    with pytest.raises(InputError, match=r"slurm:4711 on gpu-\[01-02\]; slurm:4712"):
        judge({host: both(host) for host in samples}, names=())


@pytest.mark.parametrize("name", ["pod:ml/bert-0", "pid:5001"])
def test_one_pod_or_one_pid_stands_for_the_whole_launch(name):
    samples = samples_of(WAITS, {6: at(LOADING)}, job="pod:ml/bert-1") | first_host(
        samples_of(WAITS, job="pod:ml/bert-0")
    )
    assert causes(judge(samples, names=[name])) == [("job-stalled", "gpu-02", ["rank:6"])]


def test_the_text():
    old_bios = report_of(gpu_server(2))
    old_bios["inventory"]["facts"]["bios"] = "1.0"
    reports = [
        judge(samples_of(at(ALL_REDUCE, quiet_seconds=640), {19: at(LOADING)}, hosts=16, each=8)),
        judge(samples_of(at(ITEM, load=SPINS), network_rate=0.0, **NCCL), {"gpu-02": with_port_down()}),
        judge(samples_of(waiting_in(17), {6: waiting_in(1)}, hosts=3), {"gpu-02": old_bios}),
        judge({"gpu-01": launcher(0), "gpu-02": launcher(1)}, silent={"gpu-03": "No route to host"}),
        judge(samples_of(waiting_in(8))),
    ]
    assert_golden("job.txt", f"{'=' * 20}\n".join(text.render(report, Screen()) for report in reports))


def test_the_grid_marks_one_rank_and_a_jobs_text_stays_text():
    odd = at((LOADING[0]._replace(function='"><script>'),))
    page = html.render(judge(samples_of(WAITS, {6: odd})))
    assert page.count('class="rank blamed" title') == 1
    assert page.count('class="rank usual" title') == 7
    assert "<script>" not in page
