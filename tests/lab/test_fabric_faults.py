import time

import pytest

from hostcheck.rules.history import MIN_BASELINE_AGE
from tests.lab.guest import RAIL0, RAIL1, findings

IS_ACTIVE = f"rdma link show {RAIL0.name}/1 | grep -q ACTIVE"


def alarms(report):
    return {finding["rule"] for finding in report["findings"] if finding["severity"] != "info"}


@pytest.fixture(autouse=True)
def _healthy_first_run(guest):
    guest.add_gpu()
    guest.configure('thresholds.boot_grace_seconds = 0\nnics.fabric = ["rxe*"]')
    assert not alarms(guest.report())


def test_a_port_that_goes_down_is_one_finding(guest):
    guest.stage(f"ip link set {RAIL0.netdev} down")
    report = guest.report()
    assert alarms(report) == {"rdma-port-down"}
    (finding,) = findings(report, "rdma-port-down")
    assert RAIL0.name in finding["subjects"] and RAIL1.name not in finding["subjects"]


def test_flaps_are_counted_and_held_until_acknowledged(guest):
    def downs():
        return int(guest.run(f"cat /sys/class/infiniband/{RAIL0.name}/ports/1/hw_counters/link_downed").out)

    before, began = downs(), time.monotonic()
    for _ in range(2):
        guest.stage(f"ip link set {RAIL0.netdev} down; ip link set {RAIL0.netdev} up")
        guest.wait_for(IS_ACTIVE)
    time.sleep(max(0, began + MIN_BASELINE_AGE - time.monotonic()))
    (finding,) = findings(guest.report(), "rdma-link-flapping")
    assert finding["subjects"] == [RAIL0.name, RAIL0.bdf]
    # rxe may count a flap twice, if the interface comes up before its carrier.
    assert (rise := downs() - before) >= 2 and f"{rise} times" in finding["summary"]
    assert f"link_downed rose by {rise} " in " ".join(finding["evidence"])
    assert alarms(guest.report()) == {"rdma-link-flapping"}
    guest.run("hostcheck ack")
    assert not alarms(guest.report())


def test_a_smaller_mtu_is_caught_and_its_fix_cures_it(guest):
    guest.stage(f"ip link set {RAIL1.netdev} mtu 1500")
    (finding,) = findings(guest.report(), "roce-mtu")
    assert finding["subjects"] == [RAIL1.name, RAIL1.bdf] and "1024" in finding["summary"]
    guest.run("; ".join(finding["commands"]))
    assert not findings(guest.report(), "roce-mtu")


def test_a_removed_address_leaves_no_usable_gid(guest):
    guest.stage(f"ip address delete {RAIL0.address}/24 dev {RAIL0.netdev}")
    guest.wait_for(f"! ibv_devinfo -v -d {RAIL0.name} | grep -F {RAIL0.address}")
    report = guest.report()
    assert alarms(report) == {"roce-gid-invalid"}
    assert findings(report, "roce-gid-invalid")[0]["subjects"] == [RAIL0.name, RAIL0.bdf]
