import pytest

from hostcheck.rules.views.topology.roles import Roles
from tests.builder import Server, gpu_server
from tests.checking import check, later

RAILS = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]


def fabric(server, **options):
    return [nic.name for nic in check(server, **options).report.views[Roles].fabric]


def switch_of(server, gpu):
    return next(
        device
        for device in server.devices
        if server.gpus[gpu].port.folder.endswith(f"{device.bdf}/{server.gpus[gpu].port.bdf}")
    )


def test_storage_and_spares_are_not_fabric():
    server = gpu_server(4)
    server.add_nic(server.root_port(), model=0x101D, gbps=100, pfc=())
    server.add_nic(server.root_port(), state="DOWN")
    server.add_nic(switch_of(server, 0), state="DOWN")
    server.add_nic(switch_of(server, 1), gbps=200, pfc=())
    assert fabric(server) == RAILS
    assert not check(server).alarms


def test_an_active_nic_like_the_rails_is_fabric_unless_excluded():
    server = gpu_server(4)
    server.add_nic(server.root_port())
    assert fabric(server) == [*RAILS, "mlx5_4"]
    assert fabric(server, env={"NCCL_IB_HCA": "^mlx5_4"}) == RAILS
    assert fabric(server, config='[nics]\nother = ["rail4"]') == RAILS


def test_a_rail_stays_one_when_it_is_down_slow_or_left_out():
    server = gpu_server(4)
    server.nics[1].state, server.nics[2].gbps = "DOWN", 25
    assert fabric(server, env={"NCCL_IB_HCA": "mlx5_0"}) == RAILS


def test_one_of_two_rails_for_each_gpu_is_missed_and_a_spare_beside_one_extra_is_not():
    server = gpu_server(4)
    server.add_nic(switch_of(server, 0))
    server.add_nic(switch_of(server, 1), state="DOWN")
    assert not check(server).alarms
    for gpu in (2, 3):
        server.add_nic(switch_of(server, gpu))
    assert check(server).finding("rdma-port-down").label == "mlx5_5"


def test_an_only_rail_that_goes_down_is_remembered():
    before = gpu_server(1)
    after = later(before)
    after.nics[0].state = "DOWN"
    assert not check(after).alarms
    assert check(after, state=check(before).state).alarms == {"rdma-port-down"}


def test_a_management_nic_alone_is_no_fabric():
    server = Server()
    server.add_gpu(server.root_port(1))
    server.add_nic(server.root_port(0), model=0x1015, gbps=25, trust="pcp", pfc=(), pause=True)
    assert (fabric(server), check(server).alarms) == ([], set())


def test_the_config_decides_where_it_speaks():
    assert fabric(gpu_server(4), config='[nics]\nfabric = ["mlx5_[01]"]') == RAILS[:2]
    assert check(gpu_server(4), config='[nics]\nfabric = ["mlx_*"]').results["pfc-disabled"] == "skipped"


def test_a_boards_management_functions_are_neither_judged_nor_polled():
    server = gpu_server(4, link_layer="InfiniBand")
    manager = server.add_nic(server.root_port(), link_layer="InfiniBand", gbps=100, firmware="1.0")
    server.files[f"{manager.pci.folder}/vpd"] = b"\x82\x00V0 SMDL=SW_MNG \x78"
    result = check(server)
    assert (fabric(server), result.findings) == (RAILS, ())
    assert ("mlx5_4", 1) not in result.report.host.counters.ports


def test_active_virtual_functions_do_not_outvote_their_cards():
    server = gpu_server(2)
    for card in list(server.nics):
        for _ in range(3):
            function = server.add_nic(card.port, model=0x101E, pfc=())
            server.links[f"{function.pci.folder}/physfn"] = card.pci.folder
    assert fabric(server) == RAILS[:2]
    assert fabric(server, env={"NCCL_IB_HCA": "=mlx5_2,mlx5_5"}) == ["mlx5_2", "mlx5_5"]


def server_with_dead_rails(model=0x1021, **rails):
    """Only its two storage NICs, one on each socket and with factory QoS, have a link."""
    server = gpu_server(4, state="DOWN", **rails)
    for node in (0, 1):
        server.add_nic(server.root_port(node), model=model, gbps=200, trust="pcp", pfc=(), pause=True)
    return server


@pytest.mark.parametrize("storage_model", [0x1021, 0x101D])
def test_a_server_that_stands_alone_has_no_fabric(storage_model):
    server = server_with_dead_rails(storage_model, address=None)
    result = check(server)
    assert (fabric(server), result.alarms, result.notes) == ([], set(), {"rdma-port-down"})
    assert fabric(server, env={"NCCL_IB_HCA": "=mlx5_4,mlx5_5"}) == ["mlx5_4", "mlx5_5"]


@pytest.mark.parametrize("sign", ["address", "list", "exclusion", "past"])
def test_rails_in_use_that_all_go_down_do_not_make_storage_the_fabric(sign):
    server = server_with_dead_rails(0x101D, **({} if sign == "address" else {"address": None}))
    options = {
        "list": {"env": {"NCCL_IB_HCA": ",".join(RAILS)}},
        "exclusion": {"env": {"NCCL_IB_HCA": "^mlx5_4,mlx5_5"}},
        "past": {"state": check(gpu_server(4)).state},
    }.get(sign, {})
    assert (fabric(server, **options), check(server, **options).alarms) == (RAILS, {"rdma-port-down"})


def without_rdma_devices(server):
    for nic in server.nics[:4]:
        nic.pci.vendor, nic.pci.device, nic.pci.driver = 0x14E4, 0x1760, "bnxt_en"
        server.files[f"/sys/class/infiniband/{nic.name}"] = None
    return server


def test_rails_without_their_rdma_driver_are_not_taken_for_plain_nics():
    assert check(without_rdma_devices(gpu_server(4))).alarms == {"nccl-tcp-fallback"}
    beside_storage = check(without_rdma_devices(server_with_dead_rails()))
    assert {(each.rule, each.severity) for each in beside_storage.findings} == {("device-missing", "warning")}


def test_rails_that_are_all_in_pods_are_unchecked():
    server = without_rdma_devices(server_with_dead_rails())
    server.add_process(77, "kubelet")
    result = check(server)
    assert (result.alarms, result.results["rdma-port-down"]) == (set(), "skipped")
