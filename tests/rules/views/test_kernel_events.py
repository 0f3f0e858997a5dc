"""What the rules make of a kernel log that comes with no counters."""

import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.collectors.tool_texts import LSPCI_TREE
from tests.rules.results import check_files, severity

NIC = "0000:18:00.0"
CABLE = f"mlx5_core {NIC}: Port module event[error]: module 0, Cable error, High Temperature"
CORRECTED = f"pcieport {NIC}: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)"
UP, DOWN = (f"mlx5_core {NIC} rail0: Link {state}" for state in ("up", "down"))
IB_UP, IB_DOWN = (f"mlx5_core {NIC} mlx5_0: Port: 1 Link {state}" for state in ("ACTIVE", "DOWN"))
UNPLUGGED = f"mlx5_core {NIC}: Port module event: module 0, Cable unplugged"


def stamped(messages, apart=20):
    return [f"[{30 + number * apart:12.6f}] {message}" for number, message in enumerate(messages)]


def pasted(messages, **spacing):
    return check_files({"/commands/dmesg": "\n".join(stamped(messages, **spacing))})


@pytest.mark.parametrize(
    ("rule", "messages", "expected"),
    [
        ("rdma-link-flapping", [DOWN, UP], None),
        ("rdma-link-flapping", [DOWN, UP, DOWN, UP], "info"),
        ("rdma-link-flapping", [UP, DOWN] * 3 + [UP], "warning"),
        ("rdma-link-flapping", [UP, DOWN], "warning"),
        ("rdma-link-flapping", [IB_UP, IB_DOWN] * 3 + [IB_UP], "warning"),
        ("rdma-link-flapping", [UP, IB_UP, DOWN, IB_DOWN] * 2 + [UP, IB_UP], "info"),
        ("rdma-link-flapping", [UNPLUGGED, DOWN, IB_DOWN], None),
        ("rdma-link-errors", [CABLE], "warning"),
        ("rdma-link-errors", [f"mlx5_core {NIC}: Port module event: module 0, Cable plugged"], None),
        ("pcie-errors", [CORRECTED] * 2, "info"),
        ("pcie-errors", [CORRECTED] * 10, "warning"),
        ("pcie-errors", [CORRECTED.replace("Corrected", "Uncorrected (Non-Fatal)")], "warning"),
        ("pcie-errors", [CORRECTED.replace("Corrected", "Uncorrectable (Fatal)")], "critical"),
    ],
)
def test_events(rule, messages, expected):
    result = pasted(messages)
    assert severity(result, rule) == expected
    assert result.subjects(rule) == ({NIC} if expected else set())


def test_a_corrected_error_a_day_is_only_a_note():
    assert severity(pasted([CORRECTED] * 15, apart=86400), "pcie-errors") == "info"


def test_where_there_are_counters_they_decide():
    server = gpu_server(2)
    messages = [UP, DOWN] * 3 + [UP, CABLE] + [CORRECTED] * 10
    server.kernel_log = stamped(each.replace(NIC, server.nics[0].pci.bdf) for each in messages)
    assert not check(server).findings


def test_a_cable_that_is_pulled_long_after_boot_is_an_alarm():
    assert severity(pasted(["booted", UNPLUGGED, DOWN], apart=900), "rdma-link-flapping") == "warning"


def test_an_nvswitch_is_no_hosts_label_in_a_log_without_times(hostcheck, tmp_path):
    log = tmp_path / "dmesg"
    log.write_text("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 63 LTSSM Fault Up\n")
    assert "had a fatal error" in hostcheck("run", "--from", log).out


@pytest.mark.parametrize(
    ("bdf", "label", "expected"),
    [("0000:13:00.0", "GPU0", "warning"), ("0000:00:01.0", "PCIe device 0000:00:01.0", "info")],
)
def test_beside_a_pasted_tree_only_errors_on_a_link_that_gpus_or_nics_use_are_an_alarm(bdf, label, expected):
    log = "\n".join(stamped([CORRECTED.replace(NIC, bdf)] * 10))
    finding = check_files({"/commands/dmesg": log, "/commands/lspci_-tv": LSPCI_TREE}).finding("pcie-errors")
    assert (finding.label, finding.severity) == (label, expected)
