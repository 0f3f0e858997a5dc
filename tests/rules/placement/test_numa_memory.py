from tests.builder import gpu_server
from tests.checking import check


def test_a_lost_dimm_is_flagged_and_reserved_memory_is_not():
    server = gpu_server(2)
    server.memory_gib = [1024, 960]
    assert check(server).subjects("numa-memory-imbalance") == {"numa:1", server.gpus[1].pci.bdf}
    server.memory_gib = [121, 128]
    assert not check(server).alarms
