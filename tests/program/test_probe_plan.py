"""The plan of `probe --hosts`, on simulated fabrics."""

import json

import pytest

from hostcheck.outputs.commands.probe_hosts import render_html, render_json, render_text
from hostcheck.outputs.terminal import Screen
from tests.fabrics import Fabric
from tests.golden import assert_golden

SLOW, UNREACHABLE = "rdma-bandwidth-low", "roce-rail-unreachable"


@pytest.mark.parametrize("hosts", [2, 3, 4, 5, 33])
@pytest.mark.parametrize("traffic_class", [106, None])
def test_a_healthy_fabric_is_quiet_and_fully_checked(hosts, traffic_class):
    outcome = Fabric(hosts, traffic_class=traffic_class).outcome()
    assert (outcome.findings, outcome.coverage) == ((), "full")


@pytest.mark.parametrize("hosts", [3, 4, 7])
@pytest.mark.parametrize("directions", [["to"], ["from"], ["to", "from"]])
@pytest.mark.parametrize("host", ["gpu-01", "gpu-02", "gpu-03"])
def test_the_slow_nic_is_named_and_not_its_partner(hosts, directions, host):
    assert Fabric(hosts).stage(host, "mlx5_1", directions, gbps=190).alarms() == [(SLOW, host, "mlx5_1")]


def test_two_slow_nics_that_were_paired_are_both_named():
    fabric = Fabric(6).stage("gpu-01", "mlx5_0", gbps=100).stage("gpu-02", "mlx5_0", gbps=200)
    assert fabric.alarms() == [(SLOW, "gpu-01", "mlx5_0"), (SLOW, "gpu-02", "mlx5_0")]


def test_with_no_good_partner_neither_host_is_blamed():
    assert Fabric(2).stage("gpu-01", "mlx5_0", gbps=100).alarms() == [(SLOW, "mlx5_0")]


def test_a_very_slow_nic_stands_out_of_a_slow_fabric():
    fabric = Fabric(8).stage_rail("mlx5_0", gbps=300).stage_rail("mlx5_1", gbps=300).stage("gpu-05", "mlx5_0", gbps=90)
    assert fabric.alarms() == [(SLOW, "gpu-05", "mlx5_0"), (SLOW, "mlx5_0", "mlx5_1")]


@pytest.mark.parametrize("hosts", [2, 3, 8])
def test_a_nic_that_reaches_nobody(hosts):
    assert Fabric(hosts).stage("gpu-02", "mlx5_1", drops=32).alarms() == [(UNREACHABLE, "gpu-02", "mlx5_1")]


@pytest.mark.parametrize(("cross_nic", "severities"), [(0, []), (2, ["info"]), (1, ["critical"])])
def test_rails_that_are_not_joined_matter_only_where_nccl_crosses(cross_nic, severities):
    fabric = Fabric(rails=4)
    fabric.spine, fabric.cross_nic = {"drops": 32}, cross_nic
    assert [finding.severity for finding in fabric.outcome().findings] == severities


@pytest.mark.parametrize("request_name", ["open_rails", "send_datagrams", "count_arrivals", "connect", "write"])
def test_a_host_that_stops_answering_is_named_and_not_taken_for_a_fault(request_name):
    fabric = Fabric(6)
    fabric.dies_at["gpu-03"] = request_name
    outcome = fabric.outcome()
    assert (outcome.findings, outcome.coverage) == ((), "partial")
    assert "gpu-03" in outcome.blind_spots[0].what


def test_1024_hosts_take_as_many_rounds_as_four_and_every_fault_is_named():
    small, large = Fabric(4), Fabric(1024)
    small.probe()
    probe = large.probe().fabric
    assert small.rounds == large.rounds
    assert all(map(probe.speeds.is_fast, probe.nics)) and len(probe.nics) == 2048
    assert {path.source for path in probe.paths} == {path.target for path in probe.paths} == set(probe.nics)

    large.stage("gpu-07", "mlx5_0", ["to"], dscp=0).stage("gpu-08", "mlx5_0", ["from"], clears_ecn=True)
    large.stage("gpu-100", "mlx5_1", mtu=1024).stage("gpu-512", "mlx5_0", drops=32)
    large.stage("gpu-513", "mlx5_1", ["to"], gbps=180).stage("gpu-1024", "mlx5_1", loses=3)
    large.leaf["gpu-777", "mlx5_0"] = ("mlx5_1", 24)
    assert large.alarms() == [
        ("fabric-dscp-rewritten", "gpu-07", "mlx5_0"),
        ("fabric-ecn-cleared", "gpu-08", "mlx5_0"),
        ("fabric-mtu", "gpu-100", "mlx5_1"),
        ("fabric-packet-loss", "gpu-1024", "mlx5_1"),
        ("fabric-wrong-leaf", "gpu-777", "mlx5_0"),
        (SLOW, "gpu-513", "mlx5_1"),
        (UNREACHABLE, "gpu-512", "mlx5_0"),
    ]


def faulty():
    fabric = Fabric(6).stage("gpu-03", "mlx5_1", ["to"], gbps=190).stage("gpu-05", "mlx5_0", drops=32)
    fabric.obstacles["gpu-06", "mlx5_1"] = "its port is not active"
    return fabric.probe(incast=True)


def test_the_text():
    assert_golden("probe-hosts.txt", render_text(faulty(), Screen()))


def test_the_json_has_each_nics_rates():
    nics = json.loads(render_json(faulty()))["probe"]["nics"]
    slow = next(nic for nic in nics if (nic["host"], nic["nic"]) == ("gpu-03", "mlx5_1"))
    assert (slow["sent_gbps"], slow["received_gbps"]) == (388, 190)


def test_the_heat_map_puts_the_faulty_hosts_first():
    table = render_html(faulty()).partition("by host and rail")[2]
    assert table.index("gpu-03") < table.index("gpu-01") and 'class="heat warning">! 388 / 190' in table
