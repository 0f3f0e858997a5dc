import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcheck.collectors.fact import Known
from hostcheck.collectors.gpu.amd import read_amd
from hostcheck.collectors.gpu.amd_records import Peer, XgmiPorts
from hostcheck.collectors.host import collect
from hostcheck.collectors.machine.pci import NOT_GIVEN
from hostcheck.collectors.sources.base import Output
from tests.gpu_texts import KFD, address, amd_smi_xgmi, amd_table, capture, damaged, kfd_files, showbus, showtopo
from tests.rules.servers import amd_server, with_files

ADDRESSES = [address(number) for number in range(3)]
ROCM_JSON = {f"card{number}": {"PCI Bus": bdf.upper()} for number, bdf in enumerate(ADDRESSES)} | {
    "system": {f"(Topology) Link type between DRM devices {a} and {b}": "XGMI" for a, b in ((0, 1), (0, 2), (1, 2))}
}
AMD_SMI_JSON = [
    {"gpu": a, "bdf": bdf, "links": [{"gpu": b, "bdf": address(b), "link_type": "XGMI"} for b in {0, 1, 2} - {a}]}
    for a, bdf in enumerate(ADDRESSES)
]
THREE_LINKED_GPUS = {
    "rocm-smi_--showtopo": showtopo(3),
    "rocm-smi_--shownodesbw": amd_table("== Bandwidth ==", ["GPU0", "GPU1", "GPU2"], lambda a, b: "50000-50000"),
    "rocm-smi_--json": "WARNING: a GPU is in a low-power state\n" + json.dumps(ROCM_JSON),
    "amd-smi_topology": amd_table("LINK TYPE TABLE:", ADDRESSES, lambda a, b: "SELF" if a == b else "XGMI"),
    "amd-smi_topology_--json": json.dumps(AMD_SMI_JSON),
    "amd-smi_xgmi": amd_smi_xgmi([512] * 3),
}


def read(files):
    return read_amd(capture(files), NOT_GIVEN)


@pytest.mark.parametrize("name", THREE_LINKED_GPUS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_text_alone_gives_gpus_and_links(name, line_end):
    view = read({f"/commands/{name}": THREE_LINKED_GPUS[name].replace("\n", line_end)}).view
    assert [gpu.number for gpu in view.gpus] == [0, 1, 2]
    assert view.peer_links == {(a, b): "XGMI" for a in range(3) for b in range(3) if a != b}


def test_showbus_and_showtopo_are_joined():
    amd = read({"/commands/rocm-smi_--showbus": showbus(ADDRESSES), "/commands/rocm-smi_--showtopo": showtopo(3)})
    assert [(gpu.bdf, gpu.numa_node) for gpu in amd.view.gpus] == list(zip(ADDRESSES, [0, 0, 1], strict=True))
    assert amd.peers.value[0, 2] == Peer(is_xgmi=True, weight=15)


def test_partitions_in_showbus_are_one_gpu():
    amd = read({"/commands/rocm-smi_--showbus": showbus(["0000:01:00.0", "0000:01:00.1", "0001:01:00.0"])})
    assert [(gpu.number, gpu.bdf) for gpu in amd.view.gpus] == [(0, "0000:01:00.0"), (1, "0001:01:00.0")]


def test_kfd_gives_bus_order_and_keeps_the_runtime_s():
    first, second = read(kfd_files([1, 0], partitions=2)).view.gpus
    assert (first.bdf, first.numa_node, first.runtime_numbers) == (address(0), 0, (2, 3))
    assert (second.numa_node, second.device_nodes) == (1, ("/dev/dri/renderD128", "/dev/dri/renderD129"))


def test_the_vbios_comes_from_sysfs_or_rocm_smi():
    in_sysfs = kfd_files([0, 1]) | {f"/sys/bus/pci/devices/{address(0)}/vbios_version": "113-M3000100-102\n"}
    in_text = {"/commands/rocm-smi_--json": json.dumps({"card0": {"VBIOS version": "113-D3431401-101"}})}
    assert [gpu.firmware for gpu in read(in_sysfs).view.gpus] == ["113-M3000100-102", None]
    assert [gpu.firmware for gpu in read(in_text).view.gpus] == ["113-D3431401-101"]


def test_gpus_take_rocm_smi_s_numbers_and_their_links_follow():
    files = kfd_files([0, 1, 2], lambda a, b: None if 0 in (a, b) else 1)
    view = read(files | {"/commands/rocm-smi_--showbus": showbus(ADDRESSES[::-1])}).view
    assert [gpu.bdf for gpu in view.gpus] == ADDRESSES[::-1]
    assert set(view.peer_links) == {(0, 1), (1, 0)}


def test_unreadable_kfd_link_is_not_a_missing_one():
    peers = read(kfd_files([0, 1, 2]) | {f"{KFD}/2/io_links/1/properties": ""}).peers.value
    assert (0, 1) not in peers
    assert peers[0, 2].is_xgmi


def test_port_states_are_counted():
    ports = read({"/commands/amd-smi_xgmi": amd_smi_xgmi([512, 256], ["UUX", "UDX"])}).ports
    assert ports == {0: XgmiPorts(512, 2, 0), 1: XgmiPorts(256, 1, 1)}


@pytest.mark.parametrize(("text", "failed"), [("ERROR: Driver not initialized", True), (showtopo(2), False)])
def test_error_status_is_a_failure_only_with_nothing_read(text, failed):
    amd = read({"/commands/rocm-smi_--showtopo": text, "/commands/rocm-smi_--showtopo.status": 2})
    assert (amd.failure is not None) == failed


ALL_FILES = {f"/commands/{name}": text for name, text in THREE_LINKED_GPUS.items()}
ALL_FILES["/commands/rocm-smi_--showbus"] = showbus(ADDRESSES)


@pytest.mark.parametrize("path", [*ALL_FILES, f"{KFD}/2/properties", f"{KFD}/2/io_links/1/properties"])
@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(data=st.data())
def test_damaged_text_links_only_gpus_that_it_lists(path, data):
    files = {path: ALL_FILES[path]} if path in ALL_FILES else kfd_files([0, 1, 2])
    view = read(files | {path: data.draw(damaged(files[path]))}).view
    assert {number for pair in view.peer_links for number in pair} <= {gpu.number for gpu in view.gpus}


def showmetrics(*rows):
    lines = (f"GPU[{number}]\t\t: xgmi_link_status (Up/Down): {list(row)}\n" for number, row in enumerate(rows))
    return "===== GPU Metrics =====\n" + "".join(lines)


def test_rocm_smi_s_port_states_are_counted():
    amd = read({"/commands/rocm-smi_--showmetrics": showmetrics(["1", "0", "N/A"], ["N/A"] * 3)})
    assert amd.ports == {0: XgmiPorts(up=1, down=1, tool="rocm-smi --showmetrics")}


AMD_SMI, ROCM_SMI = ["amd-smi topology --json", "amd-smi xgmi"], ["rocm-smi --showbus", "rocm-smi --showmetrics"]


@pytest.mark.parametrize(
    ("kfd", "amd_smi_status", "asked"),
    [
        (kfd_files([0, 1], lambda a, b: None), 0, []),
        (kfd_files([0, 1]), 0, AMD_SMI[1:]),
        (kfd_files([0, 1]), None, AMD_SMI[1:]),
        (kfd_files([0, 1]), 2, AMD_SMI[1:] + ROCM_SMI),
        (kfd_files([0, 1]) | {"/opt/rocm/.info/version": "6.2.4-139"}, 0, []),
        ({}, 0, AMD_SMI),
        ({}, 2, [*AMD_SMI, ROCM_SMI[0], "rocm-smi --showtopo", ROCM_SMI[1]]),
    ],
    ids=["no xGMI", "xGMI", "amd-smi hangs", "amd-smi fails", "ROCm 6.2", "no KFD", "no KFD and amd-smi fails"],
)
def test_live_the_tools_run_only_for_what_sysfs_lacks(kfd, amd_smi_status, asked, monkeypatch):
    server = with_files(amd_server(), kfd or {"/sys/class/kfd": None})
    source, ran = server.capture(), []
    pci = collect(source).pci

    def command(*argv):
        ran.append(" ".join(argv))
        return Known(Output("", "", amd_smi_status if argv[0] == "amd-smi" else 0), ran[-1])

    monkeypatch.setattr(source, "live", True)
    monkeypatch.setattr(source, "command", command)
    monkeypatch.setattr(source, "stored_commands", list)
    read_amd(source, pci)
    assert ran == asked
