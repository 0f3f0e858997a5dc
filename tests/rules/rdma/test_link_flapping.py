import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.results import grown

RULE = "rdma-link-flapping"


def test_thresholds_can_be_set(server):
    assert not grown(server, config="[thresholds]\nlink_downs = 3", link_downed=2).findings


@pytest.mark.parametrize("cause", ["reboot", "driver reload", "PFC change"])
def test_a_link_that_an_operator_took_down_has_not_flapped(server, cause):
    after = later(server)
    for nic in after.nics:
        nic.counters["link_down_events_phy"] = nic.counters["link_downed"] = 1
        nic.pfc = (3, 4) if cause == "PFC change" else nic.pfc
        if cause == "driver reload":
            after.files[f"{nic.pci.folder}/net/{nic.netdev}/ifindex"] = f"7{nic.netdev[-1]}"
    after.boot_id = "boot-2" if cause == "reboot" else after.boot_id
    result = check(after, since=server)
    assert (result.findings, result.results["rdma-link-flapping"]) == ((), "skipped")


def test_counters_of_the_same_drops_are_not_added_up():
    assert grown(gpu_server(2), link_downed=2, link_down_events_phy=3).finding(RULE).what.endswith("3 times")


def test_the_messages():
    assert_messages(RULE, once=grown(gpu_server(2), link_downed=1), often=grown(gpu_server(2), link_downed=4))
