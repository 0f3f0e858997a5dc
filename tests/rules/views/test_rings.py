"""What tests/nccl saw the real NCCL do, held here without it."""

import pytest

from hostcheck.rules.views.nccl.rings import rings_of
from hostcheck.rules.views.nccl.setups import NcclSetups
from tests.builder import gpu_server
from tests.checking import check, check_job_view, later
from tests.job_hosts import carry
from tests.nccl.servers import DESIGNS, one_rail_moved, slow_near_and_fast_far, without_nvlink
from tests.rules.servers import with_job


@pytest.mark.parametrize(
    ("design", "used", "may_use", "left_out", "gpudirect"),
    [
        ("roce", "01", "", "", True),
        ("one-rail-moved", "012", "", "3", True),
        ("one-rail-moved-with-level-sys", "0", "", "1", True),
        ("four-switches-without-nvlink", "", "0123", "", None),
        ("slow-near-and-fast-far", "", "23", "01", False),
        ("no-switches", "", "01", "", False),
        ("gpudirect-reads-off", "01", "", "", False),
    ],
)
def test_the_rings_of_a_design(design, used, may_use, left_out, gpudirect):
    views = check_job_view(DESIGNS[design]()).report.views
    rings = rings_of(views[NcclSetups].all[0], views)
    numbers = ["".join(nic.name[-1] for nic in nics) for nics in (rings.used, rings.may_use, rings.left_out)]
    assert (*numbers, rings.gpudirect) == (used, may_use, left_out, gpudirect)


def test_a_moved_nic_is_a_lost_rail_that_no_level_brings_back():
    finding = check(one_rail_moved()).finding("gpu-nic-root-mismatch")
    assert "leave out mlx5_3, and the host loses 1 of its 4 rails" in finding.summary
    assert "GDR_LEVEL" not in finding.fix
    assert "a rail is lost" in check_job_view(one_rail_moved()).finding("gpudirect-unavailable").summary


def test_without_nvlink_the_rail_only_may_be_lost():
    assert "may be lost" in check(without_nvlink(one_rail_moved())).finding("gpu-nic-root-mismatch").summary


def test_slow_nics_beside_the_gpus_are_listed_but_not_taken():
    result = check_job_view(slow_near_and_fast_far())
    assert "nccl-hca-selection" in result.notes
    assert "gpudirect-unavailable" in result.alarms


@pytest.mark.parametrize(("has_nvlink", "severity"), [(True, "warning"), (False, "info")])
def test_idle_nics_are_an_alarm_only_with_nvlink(has_nvlink, severity):
    before = with_job(gpu_server(4) if has_nvlink else without_nvlink(gpu_server(4)))
    after = later(before)
    carry(after.nics[0], 2 * 10**12)
    assert check(after, since=before).finding("gpu-nic-traffic-imbalance").severity == severity
