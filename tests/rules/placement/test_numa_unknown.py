from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import changed, with_files

RULE = "numa-unknown"


def test_no_numa_node_matters_only_with_several():
    server = gpu_server(2)
    for device in server.devices:
        device.node = -1
    assert check(server).alarms == {"numa-unknown"}
    server.sockets = 1
    assert not check(server).alarms


def without_nodes():
    server = gpu_server(2)
    for device in server.devices:
        device.node = -1
    return server


def test_one_device_without_a_node_is_named_alone(server):
    server.nics[3].pci.node = -1
    assert check(server).subjects(RULE) == {"mlx5_3", server.nics[3].pci.bdf}


def test_a_node_without_cpus_is_no_second_node():
    server = with_files(without_nodes(), {"/sys/devices/system/node/node1/cpulist": "\n"})
    assert check(server).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(
        RULE, on_bare_metal=check(without_nodes()), in_a_guest=check(changed(without_nodes(), is_guest=True))
    )
