from tests.builder import Server, gpu_server
from tests.checking import check
from tests.rules.results import placed
from tests.rules.servers import shared_switches


def test_nics_are_shared_out_evenly():
    assert [nic for nic, _ in placed(check(shared_switches()))] == [f"mlx5_{n}" for n in (0, 1, 0, 1, 2, 3, 2, 3)]


def test_a_gpu_is_given_a_nic_that_has_a_link():
    server = shared_switches(nics=(2, 2), gpus=2)
    server.nics[0].state = "DOWN"
    assert [nic for nic, _ in placed(check(server))] == ["mlx5_1", "mlx5_1", "mlx5_2", "mlx5_3"]


def test_a_nic_with_no_known_place_spoils_only_the_paths_that_it_could_shorten():
    server = gpu_server(2)
    server.add_gpu(server.root_port())
    server.files[f"{server.nics[1].pci.folder}/numa_node"] = None
    assert [path for _, path in placed(check(server))] == ["PIX", "PIX", None]


def test_of_far_nics_a_gpu_is_given_one_on_its_socket():
    server = Server(sockets=3)
    server.files["/sys/devices/system/cpu/cpu16/topology/physical_package_id"] = "0"
    server.add_gpu(server.root_port(0))
    for node in (1, 2):
        server.add_nic(server.root_port(node), link_layer="InfiniBand")
    assert placed(check(server)) == [("mlx5_1", "SYS")]
