import pytest

from tests.builder import Server, gpu_server
from tests.checking import check, later
from tests.job_hosts import hold_queue_pair
from tests.rules.results import as_json
from tests.rules.servers import changed, odd_rail, shared_switches, with_files

RAILS = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]


def fabric(server, **options):
    return [nic["name"] for nic in as_json(check(server, **options))["nics"] if nic["role"] == "fabric"]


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


def test_a_far_nic_is_no_rail_where_each_gpu_has_its_own_unless_it_is_named():
    server = gpu_server(4)
    server.add_nic(server.root_port())
    assert fabric(server) == RAILS
    assert fabric(server, env={"NCCL_IB_HCA": ",".join([*RAILS, "mlx5_4"])}) == [*RAILS, "mlx5_4"]


def test_an_active_nic_like_the_rails_is_fabric_unless_excluded():
    server = gpu_server(4)
    server.add_gpu(server.root_port(1))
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
    assert fabric(server) == RAILS and not any("mlx5_4" in each.subjects for each in result.findings)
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


@pytest.mark.parametrize(
    ("nic", "is_rail"),
    [
        ({"model": 0x101B, "gbps": 200}, True),
        ({"model": 0x101D, "gbps": 100}, False),
        ({"gbps": 100}, True),
        ({"link_layer": "InfiniBand"}, False),
        ({"state": "DOWN"}, True),
        ({"model": 0x101B, "state": "DOWN"}, False),
    ],
)
def test_a_nic_in_a_rails_place_is_one_if_it_is_of_their_model_or_half_as_fast(nic, is_rail):
    server = gpu_server(3)
    server.add_gpu(switch := server.switch(1))
    server.add_nic(switch, **nic)
    assert fabric(server) == RAILS[: 3 + is_rail]


def test_a_far_nic_does_not_take_a_missing_rails_place():
    server = gpu_server(2)
    server.add_gpu(server.switch(1))
    server.add_nic(server.root_port(1), gbps=200)
    assert fabric(server) == RAILS[:2]


@pytest.mark.parametrize(
    ("nic", "env", "is_rail"),
    [
        ({"gbps": 40}, {}, True),
        ({"gbps": 25}, {}, False),
        ({"gbps": 25}, {"NCCL_IB_HCA": "mlx5_0"}, True),
        ({"gbps": 25, "link_layer": "InfiniBand"}, {}, True),
    ],
)
def test_ethernet_below_40_gbps_is_a_fabric_only_if_it_is_named(nic, env, is_rail):
    assert fabric(gpu_server(1, **nic), env=env) == RAILS[:is_rail]


@pytest.mark.parametrize(
    ("gbps", "env", "rail"),
    [(300, {}, 0), (400, {}, 1), (300, {"NCCL_IB_HCA": "mlx5_1"}, 1), (400, {"NCCL_IB_HCA": "mlx5_0"}, 0)],
)
def test_twice_the_bandwidth_decides_and_else_the_list_or_the_slot(gbps, env, rail):
    server = gpu_server(1, gbps=200)
    server.add_gpu(server.root_port(1))
    server.add_nic(server.root_port(), model=0x1023, gbps=gbps, link_layer="InfiniBand")
    assert fabric(server, env=env) == [RAILS[rail]]


def two_kinds(model, gbps):
    """Two Ethernet cards on the GPUs' switches, and two 200 Gb/s InfiniBand cards in CPU slots."""
    server = gpu_server(2, model=model, gbps=gbps)
    for node in (0, 1):
        server.add_nic(server.root_port(node), model=0x101B, gbps=200, link_layer="InfiniBand")
    return server


@pytest.mark.parametrize(
    ("model", "gbps", "rails"), [(0xA2D6, 100, RAILS[2:]), (0xA2DC, 200, RAILS[:2]), (0x101D, 200, RAILS[:2])]
)
def test_bluefields_on_the_gpus_switches_are_the_rails_only_if_they_are_as_fast(model, gbps, rails):
    assert fabric(two_kinds(model, gbps)) == rails


@pytest.mark.parametrize(("gbps", "rails"), [(200, RAILS[2:]), (400, RAILS[:2])])
def test_a_job_settles_a_doubt_but_does_not_make_slower_cards_the_rails(gbps, rails):
    server = two_kinds(0x1021, gbps)
    server.add_job(uses_rdma=False)
    hold_queue_pair(server, 5050, "mlx5_2")
    assert fabric(server) == rails


def test_a_storage_client_that_is_no_rank_settles_nothing():
    server = two_kinds(0x1021, 200)
    server.add_job(uses_rdma=False)
    assert fabric(hold_queue_pair(server, 777, "mlx5_2")) == RAILS[:2]


def test_one_working_rail_of_four_still_outweighs_the_storage_cards():
    server = server_with_dead_rails(0x101D, link_layer="InfiniBand")
    server.nics[0].state, server.nics[0].gbps = "ACTIVE", 200
    assert fabric(server) == RAILS


def test_of_three_equal_cards_in_cpu_slots_only_the_one_that_a_job_uses_makes_up_a_missing_rail():
    server = gpu_server(3)
    server.add_gpu(server.switch(1))
    for _ in range(3):
        server.add_nic(server.root_port())
    assert fabric(server) == RAILS[:3]
    server.add_job()
    assert fabric(hold_queue_pair(server, 5050, "mlx5_5")) == [*RAILS[:3], "mlx5_5"]


@pytest.mark.parametrize(
    ("nic", "is_rail"), [({"state": "DOWN"}, True), ({"state": "DOWN", "model": 0x101D}, False), ({"gbps": 100}, False)]
)
def test_a_far_nic_that_the_list_names_is_missed_if_it_is_down_and_like_the_rails(nic, is_rail):
    server = gpu_server(2)
    server.add_nic(server.root_port(), **nic)
    assert fabric(server, env={"NCCL_IB_HCA": "mlx5_0,mlx5_1,mlx5_2"}) == RAILS[: 2 + is_rail]


def test_a_far_rail_that_slowed_is_remembered_unless_the_list_drops_it():
    server = gpu_server(2)
    server.add_gpu(server.root_port(1))
    far = server.add_nic(server.root_port())
    state, far.gbps = check(server).state, 100
    assert (fabric(server), fabric(server, state=state)) == (RAILS[:2], RAILS[:3])
    assert fabric(server, state=state, env={"NCCL_IB_HCA": "^mlx5_2"}) == RAILS[:2]


def test_without_gpus_a_slow_nic_of_the_same_model_is_a_rail_and_an_uncabled_one_is_not():
    server = shared_switches(nics=(4,), gpus=0)
    server.nics[2].gbps, server.nics[3].state = 200, "DOWN"
    assert fabric(server) == RAILS[:3]


@pytest.mark.parametrize(("function", "is_rail"), [("0", True), ("1", False)])
def test_an_uncabled_second_function_is_a_spare(function, is_rail):
    server = odd_rail(state="DOWN")
    device = server.nics[1].pci
    changed(device, bdf=device.bdf[:-1] + function, folder=device.folder[:-1] + function)
    assert ("mlx5_1" in fabric(server)) == is_rail


def test_a_storage_nic_stays_out_where_its_pci_device_is_not_shown():
    server = gpu_server(2)
    storage = server.add_nic(server.root_port(), model=0x101D, gbps=100, link_layer="InfiniBand")
    assert fabric(with_files(server, {f"/sys/bus/pci/devices/{storage.pci.bdf}": None})) == RAILS[:2]
