from hostcheck.rules.views.topology.devices import Devices
from tests.builder import Server, gpu_server
from tests.checking import check


def test_displays_are_not_gpus():
    server = gpu_server(2)
    for vendor, driver in ((0x1A03, "ast"), (0x1002, "amdgpu")):
        server.gpus.remove(server.add_gpu(server.root_port(), vendor=vendor, class_id=0x0300, driver=driver))
    assert len(check(server).report.views[Devices].gpus) == 2


def test_a_gpu_with_no_vendor_file_is_known_by_its_driver():
    server = Server()
    gpu = server.add_gpu(server.root_port(), class_id=0x0300)
    server.files |= {f"{gpu.pci.folder}/vendor": None, "/commands": None}
    assert [each.bdf for each in check(server).report.views[Devices].gpus] == [gpu.pci.bdf]
