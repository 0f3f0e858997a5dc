from tests.builder import gpu_server
from tests.checking import check


def test_only_the_rank_on_the_wrong_socket_is_flagged():
    server = gpu_server(2)
    server.add_job(cpus="0-7")
    result = check(server)
    assert result.subjects("process-numa-mismatch") == {"pid:5100", server.gpus[1].pci.bdf}
    assert result.finding("process-numa-mismatch").commands == ("taskset --all-tasks --cpu-list --pid 8-15 5100",)
