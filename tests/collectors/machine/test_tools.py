import contextlib
import re

import pytest
from hypothesis import given

from hostcheck.collectors.fact import Cause
from hostcheck.collectors.machine.pci import Link
from hostcheck.collectors.machine.pci_config import PciConfig
from hostcheck.collectors.machine.tools.lspci import parse_lspci
from hostcheck.collectors.machine.tools.topology_xml import parse_topology_xml
from tests.collectors.tool_texts import HWLOC_XML, LSPCI, NCCL_XML, damaged, seeded

GPU, NIC, VIRTUAL = "0000:13:00.0", "0000:14:00.0", "0000:14:00.2"


def test_lspci_gives_the_tree_and_each_device():
    tree = parse_lspci(LSPCI)
    gpu, nic = tree[GPU], tree[NIC]
    assert (gpu.root, gpu.bridges) == ("pci0000:10", ("0000:10:01.0", "0000:11:00.0", "0000:12:00.0"))
    assert (gpu.is_gpu, gpu.device.value, gpu.numa_node.value, gpu.driver.absent) == (True, 0x2330, 1, True)
    assert (nic.class_id.value, nic.vendor.value, nic.driver.value) == (0x0207, 0x15B3, "mlx5_core")
    assert (nic.model, nic.link.value, nic.max_link.value) == ("MT2910 Family [ConnectX-7]", Link(32, 8), Link(32, 16))
    assert nic.config.value == PciConfig(256, 0, ats_enabled=True)
    assert tree["0000:12:00.0"].config.value.acs_control == 0x0D


def test_a_virtual_function_has_a_parent_and_no_link():
    tree = parse_lspci(LSPCI)
    assert (tree[VIRTUAL].physical_function, tree[NIC].has_virtual_functions.value) == (NIC, True)
    assert not tree[VIRTUAL].link.known


@pytest.mark.parametrize(
    ("heading", "is_gpu", "model"),
    [
        (
            "0009:01:00.0 3D controller [0302]: NVIDIA Corporation GH100 [H100] [10de:2330] (rev a1)",
            True,
            "GH100 [H100]",
        ),
        ("01:00.0 0302: 10de:2330 (rev a1)", True, None),
        ("01:00.0 Processing accelerators: Advanced Micro Devices, Inc. [AMD/ATI] Device 74a1", True, None),
        ("01:00.0 Class 1200: Device 1002:74a1", True, None),
        ("01:00.0 VGA compatible controller: ASPEED Technology, Inc. AST2600", False, "AST2600"),
        ("01:00.0 Bridge: NVIDIA Corporation Device 22a3", False, None),
    ],
)
def test_every_form_of_heading(heading, is_gpu, model):
    (device,) = parse_lspci(heading).values()
    assert (device.is_gpu, device.model) == (is_gpu, model)


def test_without_root_the_tree_is_known_and_the_links_are_not():
    gpu = parse_lspci(re.sub(r"\tCapabilities.*\n(\t\t.*\n)*", "\tCapabilities: <access denied>\n", LSPCI))[GPU]
    assert (len(gpu.bridges), gpu.link.why, gpu.config.why) == (3, Cause.NEEDS_ROOT.value, Cause.NEEDS_ROOT.value)


@pytest.mark.parametrize(
    "part", [re.sub(r"\t.*\n", "", LSPCI), LSPCI[LSPCI.index("11:00.0") :], LSPCI[LSPCI.index("13:00.0") :]]
)
def test_a_filtered_listing_shows_no_root(part):
    assert parse_lspci(part)[GPU].root == ""


def test_a_device_that_answers_all_ones():
    text = "13:00.0 3D controller: NVIDIA Corporation Device 2330 (rev ff) (prog-if ff)\n\t!!! Unknown header type 7f\n"
    assert parse_lspci(text)[GPU].responds.value is False


def test_a_missing_numa_line_is_minus_one_only_beside_others():
    assert parse_lspci(LSPCI.replace("\tNUMA node: 1\n", "", 1))["0000:10:01.0"].numa_node.value == -1
    assert not parse_lspci(LSPCI.replace("\tNUMA node: 1\n", ""))[GPU].numa_node.known


@pytest.mark.parametrize(
    ("text", "cause"),
    [("hello", "no PCI device"), (LSPCI * 2, "twice"), (LSPCI[: LSPCI.index("\n14:00.0")], "cut short")],
)
def test_lspci_refusals(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_lspci(text)


def test_nccl_xml_is_expanded_into_ports():
    tree = parse_topology_xml(NCCL_XML)
    gpu, nic, plain = tree["0001:00:00.0"], tree["0101:00:00.0"], tree["0000:22:00.0"]
    assert (gpu.is_gpu, gpu.numa_node.value, nic.name, plain.name) == (True, 1, "mlx5_4", None)
    assert len(gpu.bridges) == 3 and gpu.bridges[:2] == nic.bridges[:2] and gpu.bridges != nic.bridges
    assert plain.root == gpu.root and plain.bridges[0] != gpu.bridges[0]
    assert (gpu.max_link.value, gpu.link.known, tree["ffff:ff:01.0"].max_link.known) == (Link(32, 16), False, False)


def test_hwloc_xml():
    nic = parse_topology_xml(HWLOC_XML)["0000:11:00.0"]
    assert (nic.root, nic.bridges, nic.numa_node.value, nic.name) == ("pci0000:10", ("0000:10:01.0",), 3, "mlx5_4")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html/>", "neither"),
        ("<system/>", "no PCI device"),
        ('<system><cpu host_hash="1"/><cpu host_hash="2"/></system>', "several hosts"),
    ],
)
def test_xml_refusals(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_topology_xml(text)


@seeded
@given(damaged(LSPCI))
def test_damaged_lspci_gives_a_tree_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        tree = parse_lspci(text)
        assert all(bridge in tree and bridge != bdf for bdf in tree for bridge in tree[bdf].bridges)


@seeded
@given(damaged(NCCL_XML) | damaged(HWLOC_XML))
def test_damaged_xml_gives_a_tree_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert all(device.bdf == bdf for bdf, device in parse_topology_xml(text).items())
