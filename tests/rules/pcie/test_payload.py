import pytest

from tests.checking import check


@pytest.mark.parametrize(("payload", "port", "is_fault"), [(128, 256, True), (512, 256, True), (256, 512, False)])
def test_payload_sizes(server, payload, port, is_fault):
    server.nics[0].pci.payload, server.nics[0].port.payload = payload, port
    assert check(server).alarms == ({"pcie-payload-mismatch"} if is_fault else set())
