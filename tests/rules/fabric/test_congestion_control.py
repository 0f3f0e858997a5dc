import pytest

from hostcheck.rules.views.fabric.probed_incast import verdict_of
from tests.fabrics import HEALTHY_INCAST, Fabric
from tests.golden import assert_messages

RULE = "fabric-congestion-control"
PAUSED = {"pause_frames_received": 5000}
COUNTERS = {
    "ecn-works": HEALTHY_INCAST,
    "no-marks": HEALTHY_INCAST | {"ecn_marked_packets": 0, "cnps_sent": 0, "cnps_handled": 0} | PAUSED,
    "lossy": HEALTHY_INCAST | {"sequence_errors": 70},
    "loss-despite-pfc": HEALTHY_INCAST | {"sequence_errors": 70} | PAUSED,
    "no-notifications": HEALTHY_INCAST | {"cnps_sent": 0, "cnps_handled": 0} | PAUSED,
    "notifications-ignored": HEALTHY_INCAST | {"cnps_handled": 0, "cnps_ignored": 400} | PAUSED,
    "notifications-received": {name: rise for name, rise in HEALTHY_INCAST.items() if name != "cnps_ignored"},
    "marks": {"switch_marks": 1},
}


def fabric_with(counters, hosts=3):
    fabric = Fabric(hosts, 1)
    fabric.counters = counters
    return fabric


@pytest.mark.parametrize("verdict", COUNTERS)
def test_each_row_of_the_table(verdict):
    report = fabric_with(COUNTERS[verdict]).probe(incast=True)
    assert {verdict_of(incast) for incast in report.fabric.incasts} == {verdict}
    assert bool(report.outcome.findings) == (verdict not in ("ecn-works", "notifications-received", "marks"))


@pytest.mark.parametrize("hosts", range(3, 12))
def test_every_port_is_congested_once(hosts):
    fabric = fabric_with(HEALTHY_INCAST, hosts)
    assert sorted(incast.target.host for incast in fabric.probe(incast=True).fabric.incasts) == fabric.hosts


def not_congested():
    fabric = fabric_with(COUNTERS["no-marks"])
    fabric.congests = False
    return fabric


def test_nothing_is_concluded_without_congestion():
    assert not_congested().alarms(incast=True) == []


def test_a_few_packets_lost_to_bit_errors_do_not_make_a_priority_lossy():
    assert fabric_with(HEALTHY_INCAST | {"sequence_errors": 2}).alarms(incast=True) == []


def test_it_is_opt_in():
    assert fabric_with(COUNTERS["lossy"]).alarms() == []


def test_messages():
    cases = {name: fabric_with(counters) for name, counters in COUNTERS.items() if name != "ecn-works"}
    cases |= {"not_congested": not_congested(), "two_hosts": fabric_with(HEALTHY_INCAST, 2)}
    assert_messages(RULE, **{name: fabric.outcome(incast=True) for name, fabric in cases.items()})
