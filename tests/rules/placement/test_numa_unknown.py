from tests.builder import gpu_server
from tests.checking import check


def test_no_numa_node_matters_only_with_several():
    server = gpu_server(2)
    for device in server.devices:
        device.node = -1
    assert check(server).alarms == {"numa-unknown"}
    server.sockets = 1
    assert not check(server).alarms
