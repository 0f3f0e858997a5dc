"""lspci's tree, plain nvidia-smi -q, ibstatus, rdma link -j, untidy matrices and NCCL's NICs."""

import contextlib
import io
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.gpu.tools.nvidia_matrix import MATRIX, parse_matrix
from hostcheck.collectors.gpu.tools.nvidia_query import parse_query
from hostcheck.collectors.gpu.tools.nvidia_query_text import as_xml
from hostcheck.collectors.inputs.paste import load_paste
from hostcheck.collectors.machine.pci import Link
from hostcheck.collectors.machine.pci_texts import read_pci_texts
from hostcheck.collectors.machine.tools.lspci import parse_lspci
from hostcheck.collectors.machine.tools.lspci_tree import parse_lspci_tree
from hostcheck.collectors.machine.tools.topology_xml import parse_topology_xml
from hostcheck.collectors.nic.tools.rdma_tools import parse_ibstatus, parse_rdma_link, parse_rdma_link_json
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.xml import parse_xml
from tests.collectors import tool_texts as texts
from tests.collectors.tool_texts import LSPCI_TREE, NVIDIA_TEXT, damaged, seeded

GPU = "0000:13:00.0"


def pasted(text):
    return Capture(load_paste(io.BytesIO(text.encode()), "paste"), "paste")


def test_the_tree_gives_the_places_that_the_long_listing_does():
    tree, listed = parse_lspci_tree(LSPCI_TREE), parse_lspci(texts.LSPCI)
    for bdf, device in listed.items():
        assert tree[bdf][:3] == device[:3]
        assert tree[bdf].physical_function == device.physical_function
    assert [bdf for bdf, device in tree.items() if device.is_gpu] == [GPU]
    assert [bdf for bdf, device in tree.items() if device.is_nvswitch] == ["0000:02:00.0"]


buses = st.recursive(st.just([]), lambda below: st.lists(st.none() | below, min_size=1, max_size=3), max_leaves=12)


@seeded
@given(buses.filter(bool))
def test_any_drawn_tree_is_read_back(top):
    expected, numbers = {}, iter(range(1, 256))

    def draw(slots, bus, bridges):
        lines = []
        for slot, below in enumerate(slots):
            expected[bdf := f"0000:{bus:02x}:{slot:02x}.0"] = bridges
            first, rest = f"{slot:02x}.0  Some Device", []
            if below is not None:
                first, *rest = draw(below, number := next(numbers), (*bridges, bdf)) or [""]
                first = f"{slot:02x}.0-[{number:02x}]--{first}"
            is_last = slot == len(slots) - 1
            lines.append(("--" if len(slots) == 1 else "\\-" if is_last else "+-") + first)
            lines += [("  " if is_last else "| ") + " " * 11 + line for line in rest]
        return lines

    tree = parse_lspci_tree("-[0000:00]-" + "\n".join(draw(top, 0, ())))
    assert {bdf: device.bridges for bdf, device in tree.items()} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(LSPCI_TREE.splitlines(True)[:4]), "cut short"),
        ("".join(line for line in LSPCI_TREE.splitlines(True) if "NVIDIA" in line), "lines are missing"),
        (re.sub(r"(?m)  [A-Z].*", "", LSPCI_TREE), "names no device"),
    ],
)
def test_a_tree_that_would_mislead_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        pasted(text)


def test_a_bare_tree_and_a_list_make_one_host():
    listed = "13:00.0 3D controller [0302]: NVIDIA Corporation Device [10de:2330] (rev a1)\n"
    gpu = read_pci_texts(pasted(re.sub(r"(?m)  [A-Z].*", "", LSPCI_TREE) + listed)).value[GPU]
    assert (gpu.is_gpu, gpu.root, len(gpu.bridges)) == (True, "pci0000:10", 3)


def test_one_devices_details_do_not_shrink_the_tree():
    one = re.search(r"(?s)13:00.0 .*?\n\n", texts.LSPCI)[0]
    tree = read_pci_texts(pasted(one + LSPCI_TREE)).value
    assert (tree.keys(), tree[GPU].link.value) == (parse_lspci_tree(LSPCI_TREE).keys(), Link(32, 16))


def test_a_short_listing_beside_the_long_one():
    short = "".join(re.findall(r"(?m)^\w.*\n", texts.LSPCI))
    assert parse_lspci(short + texts.LSPCI) == parse_lspci(texts.LSPCI)
    with pytest.raises(ValueError, match="twice"):
        parse_lspci(short.replace("2330", "20b0") + texts.LSPCI)


def test_plain_nvidia_smi_gives_what_its_xml_does():
    query = parse_query(as_xml(NVIDIA_TEXT))
    (gpu,), health = query.gpus, query.health[GPU]
    assert (gpu.model, gpu.uuid, gpu.device_nodes) == ("NVIDIA H100", "GPU-01", ("/dev/nvidia3",))
    assert (gpu.link.value, gpu.max_link.value, gpu.is_busy.value) == (Link(16, 8), Link(32, 16), True)
    assert (health.uncorrectable.value, health.remap_failed.value, health.has_mig) == (0, False, True)
    assert "1650123456789" not in as_xml(NVIDIA_TEXT)


@pytest.mark.parametrize(
    ("well", "sick"),
    [
        ("Occurred  : No", "Occurred  : Yes"),
        ("DED : 0", "DED : 2"),
        ("Pending                     : No", "Pending : Yes"),
        ("Repair Pending      : No", "Repair Pending : Yes"),
        ("Brake Slowdown : Not Active", "Brake Slowdown : Active"),
    ],
)
def test_each_fault_in_plain_nvidia_smi_is_an_alarm(well, sick, hostcheck, tmp_path):
    for text, is_sick in ((NVIDIA_TEXT, False), (NVIDIA_TEXT.replace(well, sick), True)):
        (tmp_path / "q.txt").write_text(text)
        ran = hostcheck("run", "--from", str(tmp_path / "q.txt"), "--only", "gpu-errors,gpu-throttled")
        assert (ran.status in (1, 2)) is is_sick


def test_a_section_that_was_not_asked_for_is_unknown():
    health = parse_query(as_xml(NVIDIA_TEXT.partition("    ECC Errors")[0])).health[GPU]
    assert not any(fact.known or fact.absent for fact in (health.uncorrectable, health.remap_failed))


@pytest.mark.parametrize(
    "name",
    [
        "NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus.",
        "x\nGPU 00000000:99:00.0\n    Remapped Rows\n        Remapping Failure Occurred : Yes",
        "x><nvidia_smi_log>",
    ],
)
def test_a_processes_name_says_nothing(name):
    process = f"Processes\n        Process ID : 7\n            Name : {name}\n            Used GPU Memory : 1 MiB"
    capture = pasted(re.sub("Processes .*", lambda _: process, NVIDIA_TEXT))
    assert capture.stored_commands() == ["nvidia-smi_-q_-x"]
    assert parse_query(capture.output("nvidia-smi", "-q", "-x").value) == parse_query(as_xml(NVIDIA_TEXT))


@seeded
@given(damaged(NVIDIA_TEXT))
def test_damaged_nvidia_smi_gives_sound_xml_or_a_value_error(text):
    try:
        xml = as_xml(text)
    except ValueError:
        return
    assert parse_xml(xml).findall("gpu")


def test_ibstatus():
    (device,) = parse_ibstatus(texts.IBSTATUS + texts.IBSTATUS.replace("port 1", "port 2"))
    port = device.ports[1]
    assert (device.name, port.number, port.state.value, port.physical_state.value) == ("mlx5_4", 2, "DOWN", "Polling")
    assert (port.gbps.value, port.link_layer.value) == (2.5, "InfiniBand")


def test_rdma_links_json_gives_what_its_text_does():
    assert parse_rdma_link_json(texts.RDMA_LINK_JSON) == parse_rdma_link(texts.RDMA_LINK)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_ibstatus, texts.IBSTATUS),
        (parse_rdma_link_json, texts.RDMA_LINK_JSON),
        (parse_lspci_tree, LSPCI_TREE),
        (parse_matrix, texts.MATRIX),
    ],
)
@seeded
@given(st.data())
def test_a_damaged_text_gives_devices_or_a_value_error(parse, text, data):
    with contextlib.suppress(ValueError):
        assert parse(data.draw(damaged(text)))


DEVICES = [*(f"GPU{number}" for number in range(8)), *(f"NIC{number}" for number in range(10))]
AFFINITIES = {"CPU Affinity": "0-55,112-167", "NUMA Affinity": "1", "GPU NUMA ID": "N/A"}


def matrix(columns=(*DEVICES, *AFFINITIES)):
    def cell(row, column):
        if column in AFFINITIES:
            return AFFINITIES[column] if row.startswith("GPU") else ""
        is_near = row[3:] == column[3:]
        return " X " if row == column else "NV18" if row[0] == column[0] == "G" else "PIX" if is_near else "SYS"

    rows = [["", *columns], *([row, *(cell(row, column) for column in columns)] for row in DEVICES)]
    legend = "".join(f"  NIC{number}: mlx5_{number}\n" for number in range(10))
    return "".join("\t".join(row) + "\n" for row in rows) + f"\nNIC Legend:\n\n{legend}"


def terminal(line, width):
    return "\n".join(line[at : at + width].rstrip() for at in range(0, len(line), width))


@pytest.mark.parametrize("wrap", [terminal, textwrap.fill])
def test_a_wrapped_matrix_is_rejoined_or_refused(wrap):
    for width in range(60, 170, 2):
        text = "\n".join(wrap(line, width) for line in matrix().expandtabs().split("\n"))
        try:
            assert pasted(text).stored(MATRIX).value == parse_matrix(matrix()), width
        except InputError as error:
            assert width not in (80, 120) and "wrapped" in str(error)


@seeded
@given(st.permutations([*DEVICES, *AFFINITIES]))
def test_a_matrixs_columns_may_come_in_any_order(columns):
    assert pasted(matrix(columns)).stored(MATRIX).value == parse_matrix(matrix())


def test_a_blank_cpu_affinity_does_not_shift_the_numa_node():
    found = parse_matrix(matrix().replace("0-55,112-167", "", 1))
    assert ("GPU0" in found.cpus, found.numa_nodes["GPU0"]) == (False, 1)


def test_a_row_without_a_column_is_refused():
    with pytest.raises(ValueError, match="no column for NIC9"):
        parse_matrix(matrix([column for column in (*DEVICES, *AFFINITIES) if column != "NIC9"]))


def test_every_net_of_nccls_xml_counts():
    tree = parse_topology_xml("""<system><cpu numaid="0">
      <pci busid="0000:01:00.0" class="0x060400">
        <pci busid="0000:01:00.0" class="0x020700"><nic><net name="mlx5_0" port="1"/></nic></pci>
        <pci busid="0000:03:00.0"><nic><net name="mlx5_1"/><net name="mlx5_2"/><net name="mlx5_1+mlx5_2"/></nic></pci>
        <pci busid="0000:04:00.0" class="0x020000"/>
        <pci busid="0000:05:00.0" class="0x020000" vendor="0x8086"/>
      </pci>
      <nic><net name="rxe0" port="1"/><net name="eth0" port="0"/></nic>
    </cpu></system>""")
    assert [each.name for each in tree.values() if each.name] == ["mlx5_0", "mlx5_1", "mlx5_2", "0000:04:00.0", "rxe0"]


@pytest.mark.parametrize("more", ["", "\nKMD Version                         : 610.43.02"])
def test_the_notice_after_driver_610s_version_is_left_out(more):
    text = NVIDIA_TEXT.replace("570.1", f"610.43.02 [Deprecated; use KMD Version instead]{more}")
    assert parse_query(as_xml(text)).driver_version.value == "610.43.02"
