from hypothesis import given
from hypothesis import strategies as st

from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import Placement
from tests.builder import Server, gpu_server
from tests.checking import check, later


def placed(result):
    return [(str(each.nic), each.path.or_none()) for each in result.report.views[Placement].gpus]


def switchless_server(nic_nodes=(0, 1)):
    server = Server()
    for node in (0, 1):
        server.add_gpu(server.root_port(node))
    for node in nic_nodes:
        server.add_nic(server.root_port(node), link_layer="InfiniBand")
    return server


def shared_switches(nics=(2, 2), gpus=4):
    server = Server()
    for node, count in enumerate(nics):
        switch = server.switch(node)
        for _ in range(gpus):
            server.add_gpu(switch)
        for _ in range(count):
            server.add_nic(switch, link_layer="InfiniBand")
    return server


def test_a_healthy_server_has_no_finding_and_passes_its_rules():
    result = check(later(gpu_server()), since=gpu_server())
    assert not result.findings
    assert set(result.results.values()) == {"pass", "not-applicable"}
    assert placed(result) == [(f"mlx5_{number}", "PIX") for number in range(8)]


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


def test_nics_are_shared_out_evenly():
    assert [nic for nic, _ in placed(check(shared_switches()))] == [f"mlx5_{n}" for n in (0, 1, 0, 1, 2, 3, 2, 3)]


def test_uneven_nics_are_an_imbalance_and_few_even_ones_are_not():
    assert check(shared_switches(nics=(2, 1))).alarms == {"gpu-nic-imbalance"}
    assert not check(shared_switches(nics=(1, 1))).alarms
    assert not check(shared_switches(nics=(2, 1), gpus=1)).alarms


def test_a_flat_guest_is_hidden_until_it_has_a_topology_file():
    server = switchless_server()
    server.is_guest = True
    result = check(server)
    assert (result.alarms, result.results["gpu-nic-root-mismatch"]) == ({"topology-hidden"}, "skipped")
    pairs = "".join(
        f'<cpu numaid="{node}"><pci busid="ffff:ff:0{node}.0" class="0x060400">'
        f'<pci busid="{gpu.pci.bdf}" class="0x030200"/><pci busid="{nic.pci.bdf}" class="0x020700"/></pci></cpu>'
        for node, (gpu, nic) in enumerate(zip(server.gpus, reversed(server.nics), strict=True))
    )
    server.files["/opt/topo.xml"] = f'<system version="1">{pairs}</system>'
    server.nccl_conf["NCCL_TOPO_FILE"] = "/opt/topo.xml"
    result = check(server)
    assert (result.alarms, placed(result)) == (set(), [("mlx5_1", "PIX"), ("mlx5_0", "PIX")])


def test_no_numa_node_matters_only_with_several():
    server = gpu_server(2)
    for device in server.devices:
        device.node = -1
    assert check(server).alarms == {"numa-unknown"}
    server.sockets = 1
    assert not check(server).alarms


def test_a_lost_dimm_is_flagged_and_reserved_memory_is_not():
    server = gpu_server(2)
    server.memory_gib = [1024, 960]
    assert check(server).subjects("numa-memory-imbalance") == {"numa:1", server.gpus[1].pci.bdf}
    server.memory_gib = [121, 128]
    assert not check(server).alarms


def test_only_the_rank_on_the_wrong_socket_is_flagged():
    server = gpu_server(2)
    server.add_job(cpus="0-7")
    result = check(server)
    assert result.subjects("process-numa-mismatch") == {"pid:5100", server.gpus[1].pci.bdf}
    assert result.finding("process-numa-mismatch").commands == ("taskset --all-tasks --cpu-list --pid 8-15 5100",)


def test_displays_are_not_gpus():
    server = gpu_server(2)
    for vendor, driver in ((0x1A03, "ast"), (0x1002, "amdgpu")):
        server.gpus.remove(server.add_gpu(server.root_port(), vendor=vendor, class_id=0x0300, driver=driver))
    assert len(check(server).report.views[Devices].gpus) == 2


@given(st.data())
def test_path_classes_agree_with_a_walk_through_a_random_tree(data):
    """The oracle knows the tree as it was built, not as sysfs shows it."""
    server, above = Server(), {}  # for each place, its NUMA node, host bridge, root port and switches

    def new_place():
        kind = data.draw(st.sampled_from(["root", "port", "switch"] if above else ["root"]))
        if kind == "root":
            place = server.root_port(node := data.draw(st.integers(0, 1)))
            return place, (node, place.bdf, place.bdf)
        parent, way = data.draw(st.sampled_from(list(above.values())))
        if kind == "port":
            root = next(device for device in server.devices if device.bdf == way[1])
            place = server.root_port(way[0])
            place.folder = f"{root.folder.rpartition('/')[0]}/{place.bdf}"
            return place, (way[0], way[1], place.bdf)
        place = server.switch(below=parent)
        return place, (*way, place.bdf)

    for _ in range(data.draw(st.integers(1, 6))):
        place, way = new_place()
        if len(way) == 3:  # a root port takes one device, so give it a switch
            place = server.switch(below=place)
            way = (*way, place.bdf)
        above[place.bdf] = place, way
    ways = {}
    for add in [server.add_gpu] * 3 + [server.add_nic] * 3:
        place, way = data.draw(st.sampled_from(list(above.values())))
        ways[add(place).pci.bdf] = way

    def oracle(one, other):
        if one[2] == other[2]:
            return "PIX" if one[3:] == other[3:] else "PXB"
        return "PHB" if one[1] == other[1] else "NODE" if one[0] == other[0] else "SYS"

    views = check(server).report.views
    found = {(g.bdf, n.bdf): views[Paths].between(g, n).value for g in views[Devices].gpus for n in views[Devices].nics}
    assert len(found) == 9
    assert found == {(gpu, nic): oracle(ways[gpu], ways[nic]) for gpu, nic in found}


def test_a_nic_without_its_driver_is_the_one_cause_of_an_imbalance():
    server = shared_switches()
    server.nics[3].pci.driver = None
    server.files["/sys/class/infiniband/mlx5_3"] = None
    assert check(server).alarms == {"device-missing"}


def test_a_gpu_with_no_vendor_file_is_known_by_its_driver():
    server = Server()
    gpu = server.add_gpu(server.root_port(), class_id=0x0300)
    server.files |= {f"{gpu.pci.folder}/vendor": None, "/commands": None}
    assert [each.bdf for each in check(server).report.views[Devices].gpus] == [gpu.pci.bdf]
