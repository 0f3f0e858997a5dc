"""What `device-missing` can tell with no earlier run."""

import pytest

from tests.builder import Server, gpu_server
from tests.checking import check
from tests.gpu_texts import kfd_files
from tests.rules.gpu.verdicts import MI300X, on_bus
from tests.rules.results import severity
from tests.rules.servers import with_files

RULE = "device-missing"
LISTED = "=" + ",".join(f"mlx5_{number}" for number in range(4))


def baseboard(gpus):
    server = gpu_server(gpus)
    server.gpus.remove(switch := server.add_gpu(server.root_port(), class_id=0x0680, driver="nvidia-nvswitch"))
    switch.pci.device = 0x22A3
    server.add_process(80, "nv-fabricmanage")
    return server


def test_a_baseboard_with_seven_gpus():
    finding = check(baseboard(7)).finding(RULE)
    assert (finding.severity, finding.summary) == (
        "critical",
        "the NVSwitch baseboard holds 8 GPUs, but only 7 are on the PCI bus",
    )


def test_half_a_baseboard():
    assert severity(check(baseboard(4)), RULE) == "critical"


@pytest.mark.parametrize(("gpus", "is_short"), [(4, False), (7, True), (8, False)])
def test_amd_modules_come_in_fours_or_eights(gpus, is_short):
    files = on_bus(MI300X, range(gpus)) | kfd_files(range(gpus))
    summaries = [finding.summary for finding in check(with_files(Server(), files)).findings]
    assert any(summary.startswith("the xGMI baseboard holds 8 GPUs") for summary in summaries) == is_short


@pytest.mark.parametrize(("names", "expected"), [('"mlx5_[0-9]"', "info"), ('"mlx5_[0-1]", "mlx5_2"', "critical")])
def test_a_range_that_is_wider_than_the_host_drains_nothing(names, expected):
    assert severity(check(gpu_server(2), config=f"[nics]\nfabric = [{names}]"), RULE) == expected


def test_other_hosts_may_have_any_number():
    guest = baseboard(7)
    guest.is_guest = True
    results = [
        check(baseboard(8)),
        check(gpu_server(7)),
        check(guest),
        check(baseboard(7), config="[expect]\ngpus = 7"),
    ]
    assert [each.alarms for each in results] == [set()] * 4


@pytest.mark.parametrize("named", [{"env": {"NCCL_IB_HCA": LISTED}}, {"config": '[nics]\nfabric = ["mlx5_[0-3]"]'}])
def test_a_named_nic_that_is_gone_is_missing_and_nothing_else(named):
    server = gpu_server(4)
    assert not check(server, **named).findings
    server.remove(server.nics[3])
    run = check(server, **named)
    assert (run.alarms, run.finding(RULE).label) == ({RULE}, "mlx5_3")
    assert not [each for each in run.findings if "move" in each.fix.lower()]


def test_a_shared_list_that_names_more_than_this_host_needs_is_only_a_note():
    assert severity(check(gpu_server(2), env={"NCCL_IB_HCA": LISTED}), RULE) == "info"


def test_a_prefix_or_a_glob_names_no_device():
    server = gpu_server(4)
    assert RULE not in check(server, env={"NCCL_IB_HCA": "mlx5"}, config='[nics]\nfabric = ["mlx5_?"]').notes
