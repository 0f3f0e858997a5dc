import pytest

from tests.builder import Server, gpu_server
from tests.checking import check
from tests.gpu_texts import MATRIX, QUERY, query_xml, topo_matrix
from tests.rules.results import as_json, check_files, placed
from tests.rules.servers import changed, with_files


def gpus(server):
    return [gpu["bdf"] for gpu in as_json(check(server))["gpus"]]


def test_displays_are_not_gpus():
    server = gpu_server(2)
    for vendor, driver in ((0x1A03, "ast"), (0x1002, "amdgpu")):
        server.gpus.remove(server.add_gpu(server.root_port(), vendor=vendor, class_id=0x0300, driver=driver))
    assert gpus(server) == [gpu.pci.bdf for gpu in server.gpus]


def test_a_gpu_with_no_vendor_file_is_known_by_its_driver():
    server = Server()
    gpu = server.add_gpu(server.root_port(), class_id=0x0300)
    server.files |= {f"{gpu.pci.folder}/vendor": None, "/commands": None}
    assert gpus(server) == [gpu.pci.bdf]


@pytest.mark.parametrize(
    ("class_id", "vendor", "device", "is_rdma"),
    [
        (0x0200, 0x15B3, 0x1021, True),
        (0x0200, 0x15B3, 0x1015, False),
        (0x0200, 0x15B3, 0x101F, False),
        (0x0801, 0x15B3, 0xC2D5, False),
        (0x0207, 0x8086, 0x24F0, True),
        (0x0C06, 0x1077, 0x7322, True),
        (0x0200, 0x1D0F, 0xEFA1, True),
        (0x0200, 0x1D0F, 0xEC20, False),
        (0x0200, 0x8086, 0xEFA1, False),
    ],
)
def test_only_a_card_that_is_made_for_rdma_lacks_an_rdma_device(class_id, vendor, device, is_rdma):
    server = with_files(gpu_server(1), {"/sys/class/infiniband": None})
    changed(server.nics[0].pci, class_id=class_id, vendor=vendor, device=device)
    assert check(server).alarms == ({"nccl-tcp-fallback"} if is_rdma else set())


@pytest.mark.parametrize("device", [0x2342, 0x2345, 0x2348, 0x2941, 0x31C2])
def test_grace_is_known_by_its_gpus(device):
    server = gpu_server(1)
    changed(server.gpus[0].pci, device=device, link=(16, 1))
    assert not check(server).alarms


def test_beside_a_geforce_card_amds_display_is_no_gpu():
    server = Server()
    geforce = server.add_gpu(server.root_port(), class_id=0x0300)
    server.gpus.remove(server.add_gpu(server.root_port(), vendor=0x1002, class_id=0x0300, driver="amdgpu"))
    assert gpus(server) == [geforce.pci.bdf]


def test_gpus_are_numbered_as_their_tool_does_and_else_by_address():
    server = gpu_server(2)
    addresses = [gpu.pci.bdf for gpu in server.gpus]
    server.gpus.reverse()
    assert gpus(server) == addresses[::-1]
    assert gpus(with_files(server, {"/commands": None, "/proc/driver": None})) == addresses


def test_a_matrix_alone_shows_gpus_nics_and_their_paths():
    result = check_files({MATRIX: topo_matrix(2, nics=["mlx5_0", "mlx5_1"])})
    assert placed(result) == [("mlx5_0", "PIX"), ("mlx5_1", "PIX")]
    assert (result.results["gpu-nic-root-mismatch"], result.results["pcie-link-degraded"]) == ("pass", "skipped")


def test_what_an_input_does_not_show_is_unchecked_and_not_taken_for_absent():
    results = check_files({"/proc/uptime": "9000 1"}).results
    of_jobs = {"gpu-nic-traffic-imbalance", "process-numa-mismatch", "nccl-tcp-fallback-live"}
    of_jobs |= {rule for rule in results if rule.startswith(("job-", "transfer-", "gpu-initiated-", "nvlink-"))}
    del results["repeat-offender"]  # It reads the state, and not the input.
    assert {result for rule, result in results.items() if rule not in of_jobs} == {"skipped"}


def test_the_gpu_tools_output_alone_says_nothing_of_the_fabric():
    results = check_files({QUERY: query_xml({}, {})}).results
    assert {result for rule, result in results.items() if rule.startswith(("rdma-", "roce-", "pfc-", "gpu-nic-"))} == {
        "skipped"
    }


def test_a_display_of_unknown_make_may_be_a_gpu_that_the_tool_does_not_list():
    server = gpu_server(1)
    server.gpus.remove(display := server.add_gpu(server.root_port(), vendor=0x1A03, class_id=0x0300, driver="ast"))
    assert check(server).results["device-missing"] == "pass"
    assert check(with_files(server, {f"{display.pci.folder}/vendor": None})).results["device-missing"] == "skipped"


def test_one_grace_gpu_beside_a_card_makes_a_grace_host():
    server = gpu_server(2)
    changed(server.gpus[0].pci, device=0x2342, link=(16, 1))
    assert not check(server).alarms
