import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import amd_server, changed, with_files

RULE = "numa-balancing"


def balancing(server, value):
    return with_files(server, {"/proc/sys/kernel/numa_balancing": f"{value}\n"})


@pytest.mark.parametrize(("value", "result"), [(0, "pass"), (1, "fail"), (2, "pass"), (3, "fail"), ("?", "skipped")])
def test_only_balancing_between_nodes_is_flagged(value, result):
    assert check(balancing(amd_server(), value)).results[RULE] == result


@pytest.mark.parametrize(
    "server", [balancing(gpu_server(1), 1), balancing(changed(amd_server(), sockets=1), 1), amd_server()]
)
def test_it_takes_amd_gpus_several_nodes_and_a_kernel_that_has_it(server):
    assert check(server).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(RULE, on=check(balancing(amd_server(), 1)), beside_tiering=check(balancing(amd_server(), 3)))
