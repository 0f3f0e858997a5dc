import pytest

from tests.checking import check


@pytest.mark.parametrize(("value", "severity"), [("eth9", "critical"), ("^docker", "warning")])
def test_the_bootstrap_interface_must_reach_other_hosts(server, value, severity):
    assert check(server, env={"NCCL_SOCKET_IFNAME": value}).finding("nccl-socket-interface").severity == severity
