from tests.builder import Server, gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.gpu_texts import MATRIX, topo_matrix
from tests.rules.results import check_files, placed, severity
from tests.rules.servers import changed, shared_switches, switchless_server, with_files, with_process

RULE = "gpu-nic-root-mismatch"


def test_gpus_with_no_nic_on_their_socket_get_one_finding_each_and_no_other():
    server = shared_switches(nics=(2, 0))
    result = check(server)
    assert result.alarms == {"gpu-nic-root-mismatch"}
    assert result.subjects("gpu-nic-root-mismatch") == {gpu.pci.bdf for gpu in server.gpus[4:]}


def test_a_board_without_switches_is_a_note():
    result = check(switchless_server())
    assert (result.alarms, result.notes) == (set(), {"gpu-nic-root-mismatch", "gpudirect-unavailable"})


def test_another_root_is_an_alarm_where_another_gpu_does_better():
    server = gpu_server(4)
    server.remove(server.nics[1])
    assert check(server).subjects("gpu-nic-root-mismatch") == {server.gpus[1].pci.bdf}


def test_another_numa_node_of_the_same_socket_is_not_another_socket():
    server = switchless_server(nic_nodes=(0,))
    assert check(server).alarms == {"gpu-nic-root-mismatch"}
    server.files["/sys/devices/system/cpu/cpu8/topology/physical_package_id"] = "0"
    assert not check(server).alarms


def test_grace_is_judged_by_socket():
    near, far = switchless_server(), switchless_server(nic_nodes=(0,))
    for gpu in near.gpus + far.gpus:
        gpu.port.vendor, gpu.pci.link, gpu.pci.iommu = 0x10DE, (16, 1), "DMA-FQ"
    assert not check(near).findings
    assert check(far).alarms == {"gpu-nic-root-mismatch"}


def test_a_nic_under_the_same_host_bridge_is_close_enough():
    server = Server()
    first, second = server.root_port(), server.root_port()
    second.folder = f"{first.folder.rpartition('/')[0]}/{second.bdf}"
    server.add_gpu(first)
    server.add_nic(second, link_layer="InfiniBand")
    assert (placed(check(server)), severity(check(server), RULE)) == ([("mlx5_0", "PHB")], None)
    server.add_gpu(server.root_port())
    assert check(server).finding(RULE).evidence[-1] == "GPU0 have a fabric NIC under their own root"


def test_the_messages():
    server = gpu_server(4)
    server.remove(server.nics[1])
    in_a_pod = with_process(with_files(gpu_server(2), {"/sys/class/infiniband/mlx5_1": None}), 700, "kubelet")
    assert_messages(
        RULE,
        another_root=check(server),
        another_socket=check(switchless_server(nic_nodes=(0,))),
        no_switches=check(switchless_server()),
        a_flat_guest=check(changed(switchless_server(), is_guest=True)),
        its_nic_may_be_in_a_pod=check(in_a_pod),
    )


def test_nothing_is_to_move_where_a_matrix_shows_every_nic_on_its_gpus_socket():
    matrix = topo_matrix(2, nics=["mlx5_0", "mlx5_1"]).replace("PIX", "NODE")
    assert check_files({MATRIX: matrix}).finding(RULE).advice.startswith("Nothing to move.")
