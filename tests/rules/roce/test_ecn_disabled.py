import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.rules.results import grown


def test_an_inbox_driver_that_ignores_notifications_has_ecn_off():
    assert grown(gpu_server(2, ecn=None), rp_cnp_ignored=5000).alarms == {"ecn-disabled"}


def test_an_inbox_driver_leaves_ecn_unchecked():
    assert check(gpu_server(2, ecn=None)).results["ecn-disabled"] == "skipped"


@pytest.mark.parametrize(
    ("driver", "switch"),
    [("bnxt_en", "bnxt_re/mlx5_0/ports/1/cc/ecn_enable"), ("ice", "irdma/mlx5_0/roce_dcqcn_enable")],
)
def test_other_vendors_show_ecn_in_configfs(driver, switch):
    server = gpu_server(1, ecn=None)
    server.nics[0].pci.driver = driver
    server.files[f"/sys/kernel/config/{switch}"] = "0x0\n"
    assert f"/sys/kernel/config/{switch}" in check(server).finding("ecn-disabled").fix
    server.files[f"/sys/kernel/config/{switch}"] = "0x1\n"
    assert check(server).results["ecn-disabled"] == "pass"
