import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import shared_switches, with_files

RULE = "iommu-translation"


def test_a_translating_iommu_is_a_fault_on_bare_metal_only(server):
    server.gpus[0].pci.iommu = "DMA-FQ"
    assert check(server).alarms == {"iommu-translation"}
    server.is_guest = True
    assert not check(server).alarms


def translating(server, kind="DMA-FQ"):
    for device in server.devices:
        device.iommu = kind
    return server


@pytest.mark.parametrize(("kind", "result"), [("DMA", "fail"), ("identity", "pass"), ("unmanaged", "pass")])
def test_one_gpu_and_its_nic_are_enough_to_suffer(kind, result):
    assert check(translating(gpu_server(1), kind)).results[RULE] == result


def test_a_gpu_with_no_peer_and_a_host_with_no_gpu_are_not_judged():
    lone, storage = shared_switches(nics=(0,), gpus=1), shared_switches(nics=(2,), gpus=0)
    assert {check(translating(server)).results[RULE] for server in (lone, storage)} == {"not-applicable"}


def test_the_messages():
    plain = with_files(translating(gpu_server(1)), {"/proc/cmdline": "ro\n"})
    asked = with_files(translating(gpu_server(2)), {"/proc/cmdline": "ro intel_iommu=on\n"})
    assert_messages(RULE, by_default=check(plain), by_an_option=check(asked))


def test_a_host_that_may_be_a_guest_is_unchecked():
    assert check(with_files(translating(gpu_server(1)), {"/proc/cpuinfo": None})).results[RULE] == "skipped"
