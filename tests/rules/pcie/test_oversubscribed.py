import pytest

from tests.builder import Server, gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.results import severity
from tests.rules.servers import changed, shared_switches

RULE = "pcie-switch-oversubscribed"
NOTES = "[thresholds]\noversubscription_info = 2"


@pytest.mark.parametrize(("gpus", "severities"), [(1, []), (2, []), (4, []), (5, ["warning"])])
def test_oversubscription_warns_above_four_to_one(gpus, severities):
    server = Server()
    switch = server.switch()
    for _ in range(gpus):
        server.add_gpu(switch)
    assert [finding.severity for finding in check(server).findings] == severities


def test_a_degraded_uplink_is_not_counted_twice():
    server = shared_switches(nics=(1,), gpus=3)
    server.devices[1].link = (8, 16)
    assert check(server, config=NOTES).finding(RULE).what.endswith("3:1")


def test_slower_gpus_may_share_a_faster_uplink():
    server = shared_switches(nics=(1,), gpus=2)
    for gpu in server.gpus:
        gpu.pci.link = gpu.pci.max_link = (16, 16)
    assert severity(check(server, config=NOTES), RULE) is None


def test_neither_a_lone_gpu_nor_a_guest_is_judged():
    assert check(gpu_server(2)).results[RULE] == "not-applicable"
    assert check(changed(shared_switches(nics=(1,), gpus=5), is_guest=True)).results[RULE] == "not-applicable"


def test_the_messages():
    two_gpus = check(shared_switches((1,), gpus=2), config=NOTES)
    assert_messages(RULE, two_gpus=two_gpus, five_gpus=check(shared_switches((1,), gpus=5)))
