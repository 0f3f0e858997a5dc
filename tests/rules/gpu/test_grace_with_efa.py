import pytest

from tests.checking import check
from tests.platforms import gb300_server
from tests.rules.results import severity
from tests.rules.servers import with_files
from tests.software_hosts import aws_server, with_driver

GB200 = 0x2941


def with_override(server, value):
    return with_files(
        server, {"/proc/driver/nvidia/params": f"ModifyDeviceFiles: 1\nGrdmaPciTopoCheckOverride: {value}\n"}
    )


def grace(override=0, nic_group=1, **software):
    server = aws_server(**{"driver": "580.173.02", "gpu_id": GB200} | software)
    for number, (gpu, nic) in enumerate(zip(server.gpus, server.nics, strict=True)):
        for part, group in ((gpu, 0), (nic, nic_group)):
            server.links[f"{part.pci.folder}/iommu_group"] = f"/sys/kernel/iommu_groups/{number}{group}"
    return with_override(server, override)


def test_efa_on_grace_needs_the_override():
    finding = check(grace()).finding("gpudirect-unavailable")
    assert (finding.severity, "NVreg_GrdmaPciTopoCheckOverride=1" in finding.advice) == ("warning", True)


@pytest.mark.parametrize(
    "change", [{"override": 1}, {"nic_group": 0}, {"plugin": "1.16.3"}, {"gpu_id": 0x2901}, {"driver": "595.91.07"}]
)
def test_it_is_not_reported_where_the_override_changes_nothing(change):
    assert "gpudirect-unavailable" not in check(grace(**change)).alarms


@pytest.mark.parametrize(
    ("driver", "override", "expected"),
    [("580.173.02", 1, "info"), ("580.173.02", 0, "warning"), ("595.45.04", 1, "warning")],
)
def test_acs_that_was_set_after_boot_works_only_with_the_override(driver, override, expected):
    server = gb300_server(groups=(7, 8))
    for port in server.devices:
        below = [each for each in server.devices if each.folder.rpartition("/")[0] == port.folder]
        port.acs = {0x31C2: 0x04, 0x2100: 0x08}.get(below[0].device, 0) if below else 0
    result = check(with_override(with_driver(server, driver), override))
    assert severity(result, "pcie-acs-redirect") == expected
