import json

import pytest

from hostcheck.fleet.comparison import compare_fleet
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.hosts import Fleet
from tests.builder import gpu_server
from tests.fleets import in_format_1, members_of
from tests.golden import assert_golden
from tests.incidents import damages, flaps, host, paused, pausing, times_out

STORM, FLAP, LOSS, TCP = "pfc-storm", "rdma-link-flapping", "rdma-transport-errors", "nccl-tcp-fallback-live"
SETTING, NO_RDMA = "nccl-tcp-fallback", (("NCCL_IB_DISABLE", 1),)


def compared(*reports):
    return compare_fleet(Fleet(members_of(reports)), Policy())


def causes(*reports):
    """Each cause as its rule, its host's number and its victims' numbers. No alarm may be lost or counted twice."""
    comparison = compared(*reports)
    counted = sum(len(c.findings) + len(c.echoes) + sum(map(len, c.victims.values())) for c in comparison.causes)
    assert counted == sum(len(verdict.faults) for verdict in comparison.verdicts.values())
    return [(c.rule, c.host and int(c.host[4:]), [int(name[4:]) for name in c.victims]) for c in comparison.causes]


def test_short_pauses_are_no_cause():
    assert causes(host(1, paused(1, 0.004)), host(2, pausing(1, 0.005))) == []


@pytest.mark.parametrize("stored", [dict, in_format_1])
def test_a_storms_source_is_told_from_its_victims(stored):
    victims = [host(number, paused(1), paused(0, 0.09)) for number in (1, 2)]
    reports = [*victims, host(3, pausing(1), paused(0, 0.09)), host(4, job=4712)]
    assert causes(*map(stored, reports)) == [(STORM, 3, [1, 2])]


def test_pauses_reach_another_job_on_the_same_switches_but_not_another_fabric():
    near, far = host(2, paused(1), job=4712), host(3, paused(1), job=4713, leaf="far")
    assert causes(host(1, pausing(1)), near, far) == [(STORM, None, [3]), (STORM, 1, [2])]


def test_hosts_that_show_no_switch_may_be_on_the_same_fabric():
    assert causes(host(1, pausing(1)), host(2, paused(1), job=4712, leaf=None)) == [(STORM, 1, [2])]


def test_two_storms_each_get_their_own_victims():
    reports = [host(1, pausing(0)), host(2, pausing(2)), host(3, paused(0)), host(4, paused(2))]
    assert causes(*reports) == [(STORM, 1, [3]), (STORM, 2, [4])]


def test_a_storm_that_was_over_explains_nothing():
    assert causes(host(1, pausing(1), age=1800), host(2, paused(1))) == [(STORM, None, [2]), (STORM, 1, [])]


def test_a_held_storm_counts_at_its_own_time():
    source = host(1, pausing(1))
    source["findings"][0] |= {"first_seen": source["time"] - 3000, "last_seen": source["time"] - 2400}
    assert causes(source, host(2, paused(1))) == [(STORM, None, [2]), (STORM, 1, [])]


def test_a_host_that_hardly_pauses_is_not_blamed_for_a_storm():
    assert causes(host(1, pausing(1, 0.06)), host(2, paused(1, 0.9))) == [(STORM, None, [2]), (STORM, 1, [])]


def test_with_no_source_the_network_is_one_cause_that_names_its_switches():
    reports = [host(1, paused(1)), host(2, paused(1), paused(2, 0.3)), host(3, times_out(0))]
    assert causes(*reports) == [(STORM, None, [1, 2, 3])]
    assert compared(*reports).causes[0].subjects == ("leaf-1", "leaf-2", "mlx5_1", "mlx5_2")


def test_a_broken_link_explains_the_timeouts_of_its_job_on_its_rail():
    reports = [host(1, flaps(1), damages(1)), host(2, times_out(1)), host(3, times_out(1), job=None)]
    assert causes(*reports) == [(FLAP, 1, [2, 3])]


@pytest.mark.parametrize("other", [{"rail": 2, "job": 4711}, {"rail": 1, "job": 4712}])
def test_it_does_not_explain_another_rail_or_another_job(other):
    assert causes(host(1, flaps(1)), host(2, times_out(other["rail"]), job=other["job"])) == [
        (LOSS, None, [2]),
        (FLAP, 1, []),
    ]


def test_a_links_errors_stay_its_hosts_fault_long_after_it_flapped():
    report = host(1, flaps(1), damages(1))
    flap = next(finding for finding in report["findings"] if finding["rule"] == FLAP)
    flap |= {"first_seen": report["time"] - 3000, "last_seen": report["time"] - 2400}
    assert causes(report, host(2)) == [("rdma-link-errors", 1, []), (FLAP, 1, [])]


def test_a_victim_keeps_its_own_fault():
    reports = [host(1, flaps(1)), host(2, times_out(1), xid=48)]
    assert causes(*reports) == [("gpu-errors", 2, []), (FLAP, 1, [2])]


def test_links_that_fail_together_blame_their_switch_and_two_do_not():
    assert causes(*(host(number, down=1) for number in (1, 2, 3)), host(4)) == [("rdma-port-down", None, [1, 2, 3])]
    assert causes(host(1, flaps(1)), host(2, flaps(1)), host(3)) == [(FLAP, 1, []), (FLAP, 2, [])]


@pytest.mark.parametrize("setting", ["conf", "env"])
def test_one_hosts_setting_puts_the_job_on_tcp(setting):
    reports = [host(1, on_tcp=True), host(2, on_tcp=True), host(3, on_tcp=True, **{setting: NO_RDMA})]
    assert causes(*reports, host(4, on_tcp=True, job=4712)) == [(SETTING, 3, [1, 2]), (TCP, None, [4])]


def test_a_setting_of_the_whole_job_blames_no_host():
    assert causes(*(host(number, on_tcp=True, env=NO_RDMA) for number in (1, 2, 3))) == [(SETTING, None, [1, 2, 3])]


def test_of_two_hosts_that_differ_the_one_without_an_alarm_is_not_blamed():
    assert causes(host(1, on_tcp=True), host(2, on_tcp=True, conf=NO_RDMA)) == [(SETTING, 2, [1])]


@pytest.fixture
def bad_night(tmp_path):
    reports = [host(number, paused(1), paused(0, 0.09)) for number in (1, 2, 3)]
    reports += [host(4, pausing(1)), host(5, paused(1), xid=48), host(6, flaps(2), damages(2)), host(7, times_out(2))]
    reports += [host(8, on_tcp=True, job=4712), host(9, on_tcp=True, job=4712, conf=NO_RDMA)]
    reports += [host(10, times_out(0), job=4713, leaf="far")]
    (tmp_path / "night.json").write_text(json.dumps(reports))
    return tmp_path / "night.json"


def test_the_text_leads_with_the_causes(hostcheck, bad_night):
    assert_golden("compare-causes.txt", hostcheck("compare", bad_night).out)


def test_only_hosts_with_a_fault_of_their_own_are_listed(hostcheck, bad_night):
    assert hostcheck("compare", bad_night, "--list", "cause").out == "gpu-[04-06,09]\n"
    assert hostcheck("compare", bad_night, "--list", "drain").out == "gpu-[04-05]\n"


def test_the_json_and_the_page_have_the_causes(hostcheck, bad_night):
    first = json.loads(hostcheck("compare", bad_night, "--format", "json").out)["causes"][0]
    assert (first["host"], first["subjects"][0], first["jobs"]) == ("gpu-04", "mlx5_1", ["slurm:4711"])
    assert first["victims"] == ["gpu-01", "gpu-02", "gpu-03", "gpu-05"]
    assert "gpu-[01-03,05] (pfc-storm)" in hostcheck("compare", bad_night, "--format", "html").out


def test_no_advice_points_back_to_the_command_that_printed_it(hostcheck, tmp_path):
    server = gpu_server(3)
    server.add_job(hosts=3, uses_rdma=False)
    server.files[f"{server.nics[1].pci.folder}/net/rail1/ecn/roce_np/cnp_dscp"] = "46"
    capture = server.write(tmp_path)
    for command, rule in (["nccl", "--pid=5000"], TCP), (["qos"], "qos-inconsistent"):
        for arguments, is_advised in (["run"], True), (command, False):
            findings = json.loads(hostcheck(*arguments, "--from", capture, "--format=json").out)["findings"]
            fix = next(finding["fix"] for finding in findings if finding["rule"] == rule)
            assert (f"hostcheck {command[0]}" in fix) == is_advised


@pytest.mark.parametrize("ages", [(600, 0), (0, 600), (601, 0), (0, 601)])
def test_a_source_and_its_victim_are_at_most_ten_minutes_apart(ages):
    found = causes(host(1, pausing(1), age=ages[0]), host(2, paused(1), age=ages[1]))
    assert ((STORM, 1, [2]) in found) == (max(ages) == 600)


def test_a_report_with_no_time_may_be_of_any_time():
    assert causes(host(1, pausing(1)) | {"time": None}, host(2, paused(1))) == [(STORM, 1, [2])]


@pytest.mark.parametrize(("share", "is_explained"), [(0.625, True), (0.63, False)])
def test_a_source_explains_five_times_its_own_pauses(share, is_explained):
    assert ((STORM, 1, [2]) in causes(host(1, pausing(1, 0.125)), host(2, paused(1, share)))) == is_explained


@pytest.mark.parametrize(("age", "count"), [(600, 1), (601, 2)])
def test_symptoms_with_no_source_are_one_cause_within_ten_minutes(age, count):
    assert len(causes(host(1, paused(1), age=age), host(2, paused(1)))) == count


@pytest.mark.parametrize(("hosts", "leaf", "count"), [(5, "leaf", 1), (6, "leaf", 3), (3, None, 3)])
def test_a_switch_is_blamed_only_if_it_is_known_and_most_of_its_links_failed(hosts, leaf, count):
    reports = [host(number, *[flaps(1)] * (number <= 3), leaf=leaf) for number in range(1, hosts + 1)]
    assert len(causes(*reports)) == count
