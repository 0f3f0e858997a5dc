from hypothesis import given
from hypothesis import strategies as st

from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.paths import Paths
from tests.builder import Server, gpu_server
from tests.checking import check
from tests.rules.results import placed
from tests.rules.servers import changed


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


def test_two_functions_of_one_card_are_as_close_as_can_be():
    server = Server()
    gpu, nic = server.add_gpu(port := server.root_port()), server.add_nic(port)
    changed(nic.pci, bdf=gpu.pci.bdf[:-1] + "1", folder=gpu.pci.folder[:-1] + "1")
    assert placed(check(server)) == [("mlx5_0", "PIX")]


def test_a_nic_on_a_root_bus_shares_no_switch_with_a_gpu():
    server = gpu_server(1)
    changed(server.nics[0].pci, folder=f"/sys/devices/pci0000:06/{server.nics[0].pci.bdf}")
    assert placed(check(server)) == [("mlx5_0", "NODE")]
