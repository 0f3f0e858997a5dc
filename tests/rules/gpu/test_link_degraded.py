import pytest

from tests.golden import assert_messages
from tests.gpu_texts import (
    MATRIX,
    NVLINKS,
    QUERY,
    address,
    amd_smi_xgmi,
    kfd_files,
    nvlink_status,
    query_xml,
    showtopo,
    topo_matrix,
)
from tests.rules.gpu.verdicts import MI210, MI300X, on_bus, outcome, result, said
from tests.rules.results import severity

RULE = "gpu-link-degraded"
SHOWTOPO, XGMI = "/commands/rocm-smi_--showtopo", "/commands/amd-smi_xgmi"
CUBE_MESH = {
    (0, 1): 1,
    (0, 2): 1,
    (0, 3): 2,
    (1, 2): 2,
    (1, 3): 1,
    (2, 3): 2,
    (0, 4): 2,
    (1, 5): 2,
    (2, 6): 1,
    (3, 7): 1,
}
CUBE_MESH |= {(a + 4, b + 4): links for (a, b), links in CUBE_MESH.items() if b < 4}
MI250 = {(0, 1): 4, (2, 3): 4, (4, 5): 4, (6, 7): 4, (0, 6): 2, (2, 4): 2}
MI250 |= dict.fromkeys([(0, 2), (1, 3), (1, 5), (3, 7), (4, 6), (5, 7)], 1)


def hgx(active, gpu=None):
    return {QUERY: query_xml(*[{}] * (len(active) - 1), gpu or {}), NVLINKS: nvlink_status(active)}


def cut_off(gpu, kind):
    return f"critical GPU{gpu}: has no {kind} link, and reaches its peers over PCIe"


def test_behind_nvswitch_only_the_short_gpu_is_named():
    expected = ["warning GPU2: has 16 NVLink links, but the other GPUs have 18, which slows collectives"]
    assert said(hgx([18, 18, 16, 18])) == expected
    assert said({MATRIX: topo_matrix(8, lambda a, b: 16 if 2 in (a, b) else 18)}) == expected


def test_gpu_with_no_link_left():
    assert said(hgx([18, 0, 18, 18])) == [cut_off(1, "NVLink")]
    assert said({MATRIX: topo_matrix(8, lambda a, b: 0 if 1 in (a, b) else 12)}) == [cut_off(1, "NVLink")]


@pytest.mark.parametrize(
    ("gpus", "links"),
    [
        (4, lambda a, b: 6 - ((a, b) == (2, 3))),
        (8, lambda a, b: CUBE_MESH.get((a, b), 0) - ((a, b) == (2, 3))),
        (4, lambda a, b: {(0, 1): 12, (2, 3): 8}.get((a, b))),
    ],
    ids=["mesh", "cube mesh", "bridges"],
)
def test_direct_link_is_one_finding_on_both_ends(gpus, links):
    (finding,) = outcome({MATRIX: topo_matrix(gpus, links)}).findings
    assert (finding.severity, finding.subjects) == ("warning", ("GPU2", "GPU3"))


def test_slow_nvlink():
    files = hgx([18, 18])
    files[NVLINKS] = files[NVLINKS].replace("25 GB/s", "12.5 GB/s", 1)
    assert said(files) == ["warning GPU0: has an NVLink link at 12.5 GB/s, but other links run at 25"]


def test_one_module_out_of_a_longer_output():
    files = {NVLINKS: nvlink_status([4], "Tesla V100-SXM2-32GB", links=6, first=3)}
    assert said(files) == ["warning GPU3: has 2 inactive NVLink links"]


@pytest.mark.parametrize(
    "files",
    [
        {NVLINKS: nvlink_status([12, 12], "NVIDIA H100 NVL")},
        {NVLINKS: nvlink_status([0, 0], "NVIDIA A100 80GB PCIe")},
        {NVLINKS: nvlink_status([0], "NVIDIA A100-SXM4-80GB")},
        {NVLINKS: nvlink_status([4, 4, 5, 5], "Tesla V100-SXM2-16GB", links=6)},
        *({MATRIX: topo_matrix(gpus, lambda a, b: CUBE_MESH.get((a, b)))} for gpus in range(2, 9)),
        {MATRIX: topo_matrix(4, lambda a, b: 12 * (b == 1))},
        {MATRIX: topo_matrix(6, lambda a, b: 6 if b < 4 else 12 * (a == 4))},
        hgx([18, 18, 0], {"mig_mode": {"current_mig": "Enabled"}}),
        kfd_files(range(8), lambda a, b: 50000 if a // 4 == b // 4 else None),
        kfd_files(range(4), lambda a, b: None) | on_bus(MI210, range(4)),
        kfd_files(range(4), lambda a, b: 819200 * (a == b), partitions=2),
        kfd_files(range(8), lambda a, b: 50000 * MI250.get((min(a, b), max(a, b)), 0)),
        {SHOWTOPO: showtopo(8, lambda a, b: 15 if (min(a, b), max(a, b)) in MI250 else 30)},
        {SHOWTOPO: showtopo(4, lambda a, b: 15 if (min(a, b) + 2, max(a, b) + 2) in MI250 else 30)},
        {XGMI: amd_smi_xgmi([512] * 3, ["DUU", "UDU", "UUD"])},
    ],
)
def test_designs_are_no_fault(files):
    assert outcome(files).status == 0


def test_links_that_were_not_seen_are_unchecked():
    files = hgx([18, 18])
    assert result(RULE, files) == "pass"
    assert result(RULE, {QUERY: files[QUERY]}) == "skipped"
    assert result(RULE, files | {NVLINKS: nvlink_status([18])}) == "skipped"
    assert result(RULE, files | {NVLINKS: files[NVLINKS].replace("25 GB/s", "Unknown Error", 1)}) == "skipped"


def test_links_may_still_train_after_boot():
    assert result(RULE, hgx([18, 0]) | {"/proc/uptime": "40.0 1.0"}) == "skipped"


def test_amd_gpu_outside_its_hive():
    assert said(kfd_files(range(8), lambda a, b: None if 3 in (a, b) else 64000)) == [cut_off(3, "xGMI")]
    assert said({SHOWTOPO: showtopo(8, lambda a, b: 15 if a // 4 == b // 4 and 3 not in (a, b) else 40)}) == [
        cut_off(3, "xGMI")
    ]


def test_modules_with_no_hive_at_all():
    assert said(kfd_files([0, 1], lambda a, b: None) | on_bus(MI300X, [0, 1])) == [cut_off(n, "xGMI") for n in (0, 1)]


@pytest.mark.parametrize(
    ("files", "subjects"),
    [
        ({SHOWTOPO: showtopo(8, lambda a, b: 30 if {a, b} == {1, 2} else 15)}, ("GPU1", "GPU2")),
        ({SHOWTOPO: showtopo(4, lambda a, b: 40 if {a, b} == {1, 2} else 15)}, ("GPU1", "GPU2")),
        (kfd_files(range(8), lambda a, b: 32000 if 5 in (a, b) else 64000), (address(5),)),
        ({XGMI: amd_smi_xgmi([512, 256, 512])}, (address(1),)),
        ({XGMI: amd_smi_xgmi([512] * 3, ["XUU", "UXD", "UDX"])}, (address(1), address(2))),
    ],
    ids=["indirect", "over PCIe", "narrow", "slow", "port down"],
)
def test_degraded_xgmi(files, subjects):
    assert [(each.severity, each.subjects) for each in outcome(files).findings] == [("warning", subjects)]


@pytest.mark.parametrize(("rate", "status"), [(22.5, 0), (22.4, 1)])
def test_a_link_may_be_a_tenth_slower(rate, status):
    files = hgx([18, 18])
    assert outcome(files | {NVLINKS: files[NVLINKS].replace("25 GB/s", f"{rate} GB/s", 1)}).status == status


@pytest.mark.parametrize(("bandwidth", "status"), [(57600, 0), (57599, 1)])
def test_so_may_an_xgmi_pair(bandwidth, status):
    assert outcome(kfd_files(range(4), lambda a, b: bandwidth if {a, b} == {1, 2} else 64000)).status == status


def test_behind_nvswitch_each_short_gpu_is_a_fault_of_its_own():
    files = {MATRIX: topo_matrix(8, lambda a, b: 16 if {2, 5} & {a, b} else 18)}
    assert [finding.label for finding in outcome(files).findings] == ["GPU2", "GPU5"]


def test_a_lone_gpu_and_cards_without_bridges_are_not_judged():
    for files in (hgx([18]), {MATRIX: topo_matrix(2)}):
        assert result(RULE, files) in ("pass", "not-applicable") and not said(files)


def test_the_messages():
    slow = hgx([18, 18])
    slow[NVLINKS] = slow[NVLINKS].replace("25 GB/s", "12.5 GB/s", 1)
    assert_messages(
        RULE,
        fewer_links=outcome(hgx([18, 16])),
        none_left=outcome(hgx([18, 0, 18, 18])),
        a_direct_link=outcome({MATRIX: topo_matrix(4, lambda a, b: 6 - ((a, b) == (2, 3)))}),
        perhaps_no_bridge=outcome({MATRIX: topo_matrix(3, lambda a, b: 12 * (b == 1))}),
        a_slow_link=outcome(slow),
        one_module=outcome({NVLINKS: nvlink_status([4], "Tesla V100-SXM2-32GB", links=6, first=3)}),
        outside_the_hive=outcome(kfd_files(range(4), lambda a, b: None if 3 in (a, b) else 64000)),
        a_narrow_xgmi_pair=outcome(kfd_files(range(4), lambda a, b: 32000 if {a, b} == {1, 2} else 64000)),
        a_slow_xgmi_link=outcome({XGMI: amd_smi_xgmi([512, 256, 512])}),
        an_xgmi_port_down=outcome({XGMI: amd_smi_xgmi([512] * 3, ["XUU", "UXD", "UDX"])}),
    )


@pytest.mark.parametrize(("gpus", "expected"), [(4, "critical"), (5, "info"), (8, "critical")])
def test_a_group_of_three_has_lost_a_gpu_only_on_a_host_of_a_usual_size(gpus, expected):
    files = {MATRIX: topo_matrix(gpus, lambda a, b: 6 * (b < 3))}
    assert severity(outcome(files), RULE) == expected


def test_modules_with_no_link_at_all_are_a_fault_except_in_a_guest():
    assert outcome(hgx([0, 0])).status == 2
    assert outcome(hgx([0, 0]) | {"/proc/cpuinfo": "flags\t: hypervisor\n"}).status == 0
    assert outcome(hgx([18, 0, 18]) | {"/proc/cpuinfo": "flags\t: hypervisor\n"}).status == 2


def test_links_without_a_switch_get_no_time_after_boot():
    files = {MATRIX: topo_matrix(4, lambda a, b: 6 - ((a, b) == (2, 3))), "/proc/uptime": "40.0 1.0"}
    assert result(RULE, files) == "fail"


def test_gpus_of_a_v100_board_are_compared_once_one_shows_all_six_links():
    files = {NVLINKS: nvlink_status([6, 5], "Tesla V100-SXM2-16GB", links=6)}
    assert said(files) == ["warning GPU1: has 5 NVLink links, but the other GPUs have 6, which slows collectives"]


def test_amd_gpus_whose_links_are_not_shown_are_unchecked():
    assert result(RULE, on_bus(MI300X, [0, 1])) == "skipped"


def test_the_gpu_with_the_fewest_xgmi_ports_up_is_named():
    assert said({XGMI: amd_smi_xgmi([512] * 4, ["XUUU", "UXUD", "UUXD", "UDDX"])}) == [
        "warning GPU3: has 1 xGMI ports up, but the other GPUs have 3, which slows collectives"
    ]


def test_an_indirect_pair_is_a_fault_in_a_mesh_of_four_but_not_of_three():
    statuses = [
        outcome({SHOWTOPO: showtopo(gpus, lambda a, b: 30 if {a, b} == {1, 2} else 15)}).status for gpus in (3, 4)
    ]
    assert statuses == [0, 1]
