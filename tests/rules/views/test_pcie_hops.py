from tests.builder import Server, gpu_server
from tests.checking import check
from tests.rules.servers import changed, shared_switches


def test_an_amd_gpus_link_is_the_one_above_its_own_bridges():
    server = Server()
    package = server.switch(below=server.switch())
    gpu = server.add_gpu(package, vendor=0x1002, class_id=0x1200, driver="amdgpu")
    package.vendor = gpu.port.vendor = 0x1002
    package.link = (32, 8)
    assert check(server).finding("pcie-link-degraded").label == "GPU0"


def test_the_slower_end_sets_the_width_too():
    server = gpu_server(1)
    server.gpus[0].port.max_link = server.gpus[0].pci.link = (32, 8)
    assert check(server).results["pcie-link-degraded"] == "pass"


def test_a_switch_above_one_gpu_does_not_idle_with_it():
    server = shared_switches(nics=(0,), gpus=1)
    server.gpus[0].state, server.devices[1].link = "P8", (8, 16)
    assert check(server).finding("pcie-link-degraded").label == f"switch {server.devices[1].bdf} (above GPU0)"


def test_a_device_on_a_root_bus_has_no_link():
    server = gpu_server(1)
    nic = server.nics[0].pci
    changed(nic, folder=f"/sys/devices/pci0000:06/{nic.bdf}", link=(2.5, 1), max_link=(8, 1), payload=128)
    assert not {"pcie-link-degraded", "pcie-payload-mismatch"} & check(server).alarms


def test_a_virtual_function_has_the_link_of_its_card():
    server = gpu_server(1)
    card = server.nics[0].pci
    function = server.add_nic(server.root_port()).pci
    function.bdf, function.folder = card.bdf[:-1] + "2", card.folder[:-1] + "2"
    server.links[f"{function.folder}/physfn"] = card.folder
    function.link = (32, 8)
    assert "pcie-link-degraded" not in check(server).alarms
    card.link = (32, 8)
    assert [each.label for each in check(server).findings if each.rule == "pcie-link-degraded"] == ["mlx5_0"]
