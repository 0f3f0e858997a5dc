import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import changed

RULE = "pcie-payload-mismatch"


@pytest.mark.parametrize(("payload", "port", "is_fault"), [(128, 256, True), (512, 256, True), (256, 512, False)])
def test_payload_sizes(server, payload, port, is_fault):
    server.nics[0].pci.payload, server.nics[0].port.payload = payload, port
    assert check(server).alarms == ({"pcie-payload-mismatch"} if is_fault else set())


def with_payloads(payload, port):
    server = gpu_server(1)
    server.nics[0].pci.payload, server.nics[0].port.payload = payload, port
    return server


def test_two_small_ends_agree_and_a_guest_is_not_judged():
    assert check(with_payloads(128, 128)).results[RULE] == "pass"
    assert check(changed(with_payloads(128, 256), is_guest=True)).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(RULE, too_small=check(with_payloads(128, 256)), too_large=check(with_payloads(512, 256)))


def test_a_mismatch_on_what_may_be_a_guest_is_unchecked():
    server = with_payloads(128, 256)
    server.files["/proc/cpuinfo"] = None
    assert check(server).results[RULE] == "skipped"
