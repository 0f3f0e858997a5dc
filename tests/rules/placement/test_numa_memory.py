import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import changed

RULE = "numa-memory-imbalance"


def test_a_lost_dimm_is_flagged_and_reserved_memory_is_not():
    server = gpu_server(2)
    server.memory_gib = [1024, 960]
    assert check(server).subjects("numa-memory-imbalance") == {"numa:1", server.gpus[1].pci.bdf}
    server.memory_gib = [121, 128]
    assert not check(server).alarms


def sized(*gib, **fields):
    return check(changed(gpu_server(2), memory_gib=gib, **fields))


@pytest.mark.parametrize(
    ("gib", "result"), [((1000, 960), "pass"), ((1000, 959), "fail"), ((116, 128), "pass"), ((115, 128), "fail")]
)
def test_a_node_may_lack_four_hundredths_or_twelve_gib(gib, result):
    assert sized(*gib).results[RULE] == result


def test_neither_a_guest_nor_one_socket_is_judged():
    assert sized(1024, 512, is_guest=True).results[RULE] == sized(1024, sockets=1).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(RULE, a_lost_dimm=sized(1024, 960))
