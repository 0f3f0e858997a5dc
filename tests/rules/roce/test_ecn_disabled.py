import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.platforms import broadcom_server
from tests.rules.results import grown
from tests.rules.servers import changed, with_files

RULE = "ecn-disabled"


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


def switched_off(side, priorities, server=None):
    server = server or gpu_server(1)
    folder = f"{server.nics[0].pci.folder}/net/rail0/ecn/roce_{side}/enable"
    return check(with_files(server, {f"{folder}/{priority}": "0" for priority in priorities}))


def test_the_receivers_side_is_on_if_any_priority_has_it():
    assert switched_off("np", range(7)).results[RULE] == "pass"


@pytest.mark.parametrize(("priorities", "result"), [(range(7), "pass"), (range(8), "fail")])
def test_where_no_priority_is_known_only_all_of_them_off_is_a_fault(priorities, result):
    assert switched_off("rp", priorities, changed(gpu_server(1, pfc=()), nccl_conf={})).results[RULE] == result


def test_ignored_notifications_count_from_one_a_second_where_the_switches_are_not_shown():
    assert not grown(gpu_server(2, ecn=None), rp_cnp_ignored=60).alarms
    assert grown(gpu_server(2, ecn=None), rp_cnp_ignored=61).alarms == {RULE}
    assert not grown(gpu_server(2), rp_cnp_ignored=5000).alarms
    assert not grown(gpu_server(2, ecn=None), config='[roce]\nmode = "pfc-only"', rp_cnp_ignored=5000).alarms


def test_broadcoms_counter_of_ignored_notifications_proves_nothing():
    result = grown(broadcom_server(), rp_cnp_ignored=0)
    assert result.results[RULE] == "skipped"
    assert "rp_cnp_ignored" not in result.report.host.counters.ports["mlx5_1", 1]


def test_the_messages():
    broadcom = with_files(gpu_server(1, ecn=None), {"/sys/kernel/config/bnxt_re/mlx5_0/ports/1/cc/ecn_enable": "0x0\n"})
    broadcom.nics[0].pci.driver = "bnxt_en"
    assert_messages(
        RULE,
        both_sides=check(gpu_server(1, ecn=())),
        the_senders_side=switched_off("rp", [3]),
        the_receivers_side=switched_off("np", range(8)),
        broadcom=check(broadcom),
        an_inbox_driver=grown(gpu_server(2, ecn=None), rp_cnp_ignored=5000),
    )
