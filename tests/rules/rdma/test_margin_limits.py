"""The limits of `rdma-link-marginal`, each with a case on either side."""

import pytest

from hostcheck.rules.views.fabric.margin import ErrorRatio
from tests.builder import gpu_server
from tests.checking import check, later
from tests.links import mlxlink_json, module_text, with_modules
from tests.rules.servers import changed, with_answer, with_files

RULE = "rdma-link-marginal"
MLXLINK = "/commands/mlxlink_-d_mlx5_0_-m_-c_--json"
MANY = [10**9] * 4  # errors of each lane, which in a minute are far too many


def infiniband(**link):
    return with_modules(gpu_server(1, link_layer="InfiniBand"), **link)


@pytest.mark.parametrize(
    ("errors", "lane"), [([], None), ([9], None), ([10, 30], None), ([10, 31], 2), ([31, 9, 11], 1)]
)
def test_a_lane_stands_out_above_three_times_the_others_mean(errors, lane):
    assert ErrorRatio(0, errors, []).worst_lane == lane


@pytest.mark.parametrize(("minutes", "result"), [(1.0, "fail"), (0.9, "skipped")])
def test_a_ratio_needs_a_minute_of_counting(minutes, result):
    assert check(infiniband(ratio="5E-5", minutes=minutes)).results[RULE] == result


@pytest.mark.parametrize(
    ("link", "boot_id", "result"),
    [
        ({"minutes": 1441.0, "errors": MANY}, "boot-1", "fail"),
        ({"minutes": 1440.9, "errors": MANY}, "boot-1", "pass"),
        ({"minutes": 1441.0, "errors": MANY}, "boot-2", "pass"),
        ({"minutes": 1441.0, "errors": [0, *MANY[1:]]}, "boot-1", "pass"),
    ],
)
def test_growth_counts_only_over_a_minute_of_one_boot_with_no_counter_cleared(link, boot_id, result):
    before = infiniband()
    after = changed(with_modules(later(before), **link), boot_id=boot_id)
    assert check(after, since=before).results[RULE] == result


@pytest.mark.parametrize(("celsius", "result"), [(70, "pass"), (71, "fail"), (0, "pass"), (-1, "fail")])
def test_a_module_at_its_own_limit_passes(celsius, result):
    assert check(with_modules(gpu_server(1), celsius=celsius)).results[RULE] == result


def test_an_ethernet_ports_module_and_mlxlink_are_read_together():
    server = with_files(with_modules(gpu_server(1), celsius=75), {MLXLINK: mlxlink_json(ratio="5E-5")})
    with_answer(server, "ethtool_statistics_rail0", rx_corrected_bits_phy=0)
    evidence = " ".join(check(server).finding(RULE).evidence)
    assert "75 C" in evidence and "5e-05" in evidence


@pytest.mark.parametrize(("model", "result"), [(0x1021, "fail"), (0x101B, "pass")])
def test_a_dark_lane_is_lost_only_beside_a_faster_nic_of_the_same_model(model, result):
    server = gpu_server(2)
    changed(server.nics[1], gbps=200).pci.device = model
    server.files |= {"/commands/ethtool_-m_rail0": module_text()}
    server.files |= {"/commands/ethtool_-m_rail1": module_text(received=(1.9, 0.001, 2.0, 1.7))}
    assert check(server).results[RULE] == result
