import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcheck.collectors.fact import Known
from hostcheck.collectors.gpu.nvidia import read_nvidia
from hostcheck.collectors.gpu.tools.nvidia_matrix import parse_matrix
from hostcheck.collectors.gpu.tools.nvidia_nvlink import parse_nvlinks
from hostcheck.collectors.gpu.tools.nvidia_query import parse_query, without_processes
from hostcheck.collectors.machine.pci import NOT_GIVEN, NVIDIA, Link, PciDevice
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.xml import parse_xml
from tests.gpu_texts import MATRIX, NVLINKS, QUERY, address, capture, damaged, nvlink_status, query_xml, topo_matrix
from tests.places import SHARED

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SAMPLES = SHARED / "samples/nvidia-topo"
LOADED = {"/sys/module/nvidia/initstate": "live"}
TWO_BY_TWO = topo_matrix(2, lambda a, b: 4, ["mlx5_7", "mlx5_bond_0"])


class Live(Capture):
    """Answers as a live host would, and notes each tool that it is asked to run."""

    live = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.ran = []

    def command(self, *argv, keep=None):
        self.ran.append(argv[1])
        return super().command(*argv, keep=keep)


def gpu_tree(driver="nvidia"):
    facts = {"class_id": Known(0x0302, ""), "vendor": Known(NVIDIA, ""), "driver": Known(driver, "")}
    return {address(0): PciDevice(address(0), "pci0000:00", (), **facts)}


def test_matrix_names_nics_by_its_legend():
    matrix = parse_matrix(TWO_BY_TWO)
    assert matrix.nics == ("mlx5_7", "mlx5_bond_0")
    assert matrix.cells["GPU1", "mlx5_bond_0"] == matrix.cells["mlx5_bond_0", "GPU1"] == "PIX"
    assert matrix.cells["GPU0", "GPU1"] == "NV4"
    assert (matrix.cpus["GPU0"][-1], matrix.numa_nodes["GPU0"]) == (23, 1)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\x1b", ""),
        lambda text: text.replace("\t", " ").replace("SYS", "SOC"),
        lambda text: "$ nvidia-smi topo -m\n" + "".join(f"> {line}\n" for line in text.splitlines()),
    ],
)
def test_matrix_is_the_same_however_it_was_saved(save):
    assert parse_matrix(save(TWO_BY_TWO)) == parse_matrix(TWO_BY_TWO)


@pytest.mark.parametrize(
    ("end", "cause"), [("\nGPU1", "no row for GPU1"), ("PIX\t0-7", "row GPU1 has 3 of 4"), ("\nNIC1", "row for NIC1")]
)
def test_matrix_cut_short_names_the_row(end, cause):
    with pytest.raises(ValueError, match=f"cut short.*{cause}"):
        parse_matrix(TWO_BY_TWO.partition(end)[0])


@pytest.mark.parametrize(
    ("affinity", "node", "on_grace"),
    [("0-71\t1,3-9\t\t2", 1, True), ("0-9\t0-1\t\tN/A", None, False), ("0-9\tN/A", None, False), ("", None, False)],
)
def test_matrix_alone_gives_the_gpus(affinity, node, on_grace):
    gpus = read_nvidia(capture({MATRIX: topo_matrix(2, affinity=affinity)}), NOT_GIVEN).view.gpus
    assert [(gpu.number, gpu.numa_node, gpu.on_grace) for gpu in gpus] == [(0, node, on_grace), (1, node, on_grace)]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="no samples beside the checkout")
def test_real_matrices():
    for name, expected in json.loads((SAMPLES / "expected.json").read_text()).items():
        matrix = parse_matrix((SAMPLES / name).read_text())
        assert list(matrix.nics) == expected["nics"], name
        assert [matrix.numa_nodes.get(gpu) for gpu in matrix.gpus] == expected["numa"], name


def test_query_gives_each_gpu():
    guest = {"gpu_virtualization_mode": {"virtualization_mode": "Pass-Through"}, "performance_state": "P8"}
    first, second = parse_query(query_xml({"c2c_mode": "Enabled"}, guest)).gpus
    assert (first.bdf, first.device_nodes) == (address(0), ("/dev/nvidia1",))
    assert (first.link.value, first.max_link.value) == (Link(16, 8), Link(32, 16))
    assert (first.on_grace, first.in_guest, first.is_busy.value) == (True, False, True)
    assert (second.on_grace, second.in_guest, second.is_busy.value) == (False, True, False)


@pytest.mark.parametrize(
    ("volatile", "expected"),
    [
        ({"sram_uncorrectable_parity": 1, "dram_uncorrectable": 2, "dram_correctable": 50}, (3, False)),
        ({"single_bit": {"total": 9}, "double_bit": {"device_memory": 2, "total": 2}}, (2, False)),
        ({"dram_uncorrectable": "N/A"}, (None, True)),
        ({"dram_uncorrectable": "Unknown Error"}, (None, False)),
    ],
)
def test_uncorrectable_count_is_known_absent_or_unknown(volatile, expected):
    count = parse_query(query_xml({"ecc_errors": {"volatile": volatile}})).health[address(0)].uncorrectable
    assert (count.or_none(), count.absent) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("<a>" * 500 + "</a>" * 500, "nested"),
        ("<a><b>", "cut short"),
        ("<\0a\0/\0>\0", "NUL"),
    ],
)
def test_bad_xml_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_xml(text)


@pytest.mark.parametrize(
    ("files", "tree", "calls"),
    [
        (LOADED, {}, []),
        ({}, gpu_tree(), []),
        (LOADED, gpu_tree("vfio-pci"), []),
        (LOADED | {QUERY: "", f"{QUERY}.status": "18"}, gpu_tree(), ["-q"]),
        (LOADED | {QUERY: query_xml({}, {}), NVLINKS: nvlink_status([18, 18])}, gpu_tree(), ["-q", "nvlink"]),
        (LOADED | {QUERY: query_xml({"fabric": ""}), NVLINKS: ""}, gpu_tree(), ["-q", "nvlink"]),
        (
            LOADED | {QUERY: query_xml(*[{"fabric": ""}] * 2), NVLINKS: nvlink_status([12, 12])},
            gpu_tree(),
            ["-q", "nvlink", "topo"],
        ),
    ],
    ids=["no GPU", "module unloaded", "kept for guests", "tool fails", "NVSwitch", "no NVLink", "direct NVLink"],
)
def test_live_runs_only_the_calls_that_it_needs(files, tree, calls):
    source = capture(files, Live)
    read_nvidia(source, Known(tree, ""))
    assert source.ran == calls


def test_behind_nvswitch_peers_need_no_matrix():
    files = {QUERY: query_xml({}, {}, {}), NVLINKS: nvlink_status([18, 16, 0])}
    assert read_nvidia(capture(files), NOT_GIVEN).view.peer_links == {(0, 1): "NV16", (1, 0): "NV16"}


@pytest.mark.parametrize("spelling", ["GPU 0000:0A:00.0", "GPU0000:0a:00.0", "GPU0: 00000000:0A:00.0"])
def test_lost_gpu_keeps_its_number_and_the_rest_are_read(spelling):
    text = f"Unable to determine the device handle for {spelling}: Unknown Error\n{query_xml({})}"
    nvidia = read_nvidia(capture({QUERY: text, f"{QUERY}.status": 255}), NOT_GIVEN)
    assert nvidia.failure.value.lost == ("0000:0a:00.0",)
    assert [(gpu.number, gpu.bdf) for gpu in nvidia.view.gpus] == [(0, "0000:0a:00.0"), (1, address(0))]
    assert list(nvidia.health.value) == [address(0)]


def test_driver_files_stand_in_for_a_failing_tool():
    files = {
        QUERY: "Failed to initialize NVML: Driver/library version mismatch",
        f"{QUERY}.status": 18,
        "/proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5",
        f"/proc/driver/nvidia/gpus/{address(0)}/information": "Model: \t A100\nGPU UUID: GPU-????\nDevice Minor: 3\n",
    }
    view = read_nvidia(capture(files), NOT_GIVEN).view
    assert [(gpu.model, gpu.uuid, gpu.device_nodes) for gpu in view.gpus] == [("A100", None, ("/dev/nvidia3",))]
    assert view.driver_version.value == "550.54.15"


@seeded
@given(st.lists(st.integers(0, 18), min_size=1, max_size=8))
def test_nvlink_counts_read_back(active):
    found = parse_nvlinks(nvlink_status(active))
    assert [len(links.rates) for links in found.values()] == active
    assert [links.all_inactive for links in found.values()] == [count == 0 for count in active]
    assert not any(links.error for links in found.values())


@seeded
@given(damaged(TWO_BY_TWO))
def test_damaged_matrix_is_whole_or_refused(text):
    with suppress(ValueError):
        matrix = parse_matrix(text)
        names = {*matrix.gpus, *matrix.nics}
        assert all(matrix.cells[a, b] == matrix.cells[b, a] for a in names for b in names - {a})


@seeded
@given(damaged(query_xml({}, {})), damaged(nvlink_status([3, 0], links=4)), damaged(TWO_BY_TWO))
def test_damaged_texts_never_raise(query, nvlinks, matrix):
    numbers = [
        gpu.number
        for gpu in read_nvidia(capture({QUERY: query, NVLINKS: nvlinks, MATRIX: matrix}), NOT_GIVEN).view.gpus
    ]
    assert numbers == sorted(set(numbers))


FORGED = "<gpu_recovery_action>Reset</gpu_recovery_action><performance_state>GPU is lost</performance_state>"


@pytest.mark.parametrize(
    "name",
    [
        "secret & <job>",
        "secret</processes></nvidia_smi_log> Failed to initialize NVML",
        f"secret</process_name></process_info></processes>{FORGED}<processes>",
        f'</processes></gpu><gpu id="00000000:2A:00.0">{FORGED}<processes>secret',
        f'</processes></gpu><gpu id="00000000:1A:00.0">{FORGED}<processes>secret',
        "secret</processes><!--",
    ],
)
@pytest.mark.parametrize("on_gpu", [0, 1])
def test_no_process_name_changes_what_is_read(name, on_gpu):
    clean = re.sub("(?s)<processes>.*?</processes>", "", query_xml({}, {}))
    parts = clean.split("</gpu>")
    parts[on_gpu] += f"<processes><process_info><process_name>{name}</process_name></process_info></processes>"
    text = "</gpu>".join(parts)
    assert read_nvidia(capture({QUERY: text}), NOT_GIVEN) == read_nvidia(capture({QUERY: clean}), NOT_GIVEN)
    assert "secret" not in without_processes(text) + without_processes(text[: text.index("secret") + 9])


@pytest.mark.parametrize("status", [-9, -15, 137])
def test_a_tool_that_was_killed_has_given_no_answer(status):
    files = {QUERY: query_xml({}, {}), NVLINKS: nvlink_status([18, 18])[:-200], f"{NVLINKS}.status": status}
    nvidia = read_nvidia(capture(files), NOT_GIVEN)
    assert (nvidia.failure.value, nvidia.nvlinks.why) == (None, "nvidia-smi was killed before it answered")


@pytest.mark.parametrize(
    ("flags", "held", "is_asked"), [("tdx_guest", 0, False), ("tdx_guest", 2, True), ("", 0, True)]
)
def test_a_confidential_guests_gpus_are_left_alone_unless_something_holds_them(flags, held, is_asked):
    source = capture(LOADED | {QUERY: query_xml({}, {}), "/proc/cpuinfo": f"flags\t: hypervisor {flags}\n"}, Live)
    for number in range(held):
        source._tree.add_link(f"/proc/700/fd/{number}", f"/dev/nvidia{number}")
    read_nvidia(source, Known(gpu_tree(), ""))
    assert bool(source.ran) == is_asked
