import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import with_files, with_job

RULE = "process-numa-mismatch"


def test_only_the_rank_on_the_wrong_socket_is_flagged():
    server = gpu_server(2)
    server.add_job(cpus="0-7")
    result = check(server)
    assert result.subjects("process-numa-mismatch") == {"pid:5100", server.gpus[1].pci.bdf}
    assert result.finding("process-numa-mismatch").commands == ("taskset --all-tasks --cpu-list --pid 8-15 5100",)


@pytest.mark.parametrize("cpus", ["0-15", "7-8"])
def test_a_rank_with_a_cpu_on_its_socket_passes(cpus):
    assert check(with_job(gpu_server(2), cpus=cpus)).results[RULE] == "pass"


def test_another_node_of_the_right_socket_passes():
    server = with_files(gpu_server(2), {"/sys/devices/system/cpu/cpu8/topology/physical_package_id": "0"})
    assert check(with_job(server, cpus="0-7")).results[RULE] == "pass"


def test_the_messages():
    unplaced = with_job(gpu_server(2), cpus="0-7")
    unplaced.gpus[1].pci.node = -1
    assert_messages(RULE, a_far_rank=check(with_job(gpu_server(2), cpus="8-15")), a_gpu_with_no_node=check(unplaced))
