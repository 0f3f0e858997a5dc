import pytest

from tests.fabrics import Fabric
from tests.golden import assert_messages

RULE = "fabric-wrong-leaf"


def miscabled(host="gpu-02", **shape):
    fabric = Fabric(**shape)
    fabric.leaf[host, "mlx5_0"] = ("mlx5_1", 0)
    return fabric


@pytest.mark.parametrize("host", ["gpu-01", "gpu-08", "gpu-09", "gpu-12"])
def test_a_cable_in_another_rails_leaf_is_named(host):
    assert miscabled(host, hosts=32, rails=4, per_leaf=8).alarms() == [(RULE, host, "mlx5_0")]


@pytest.mark.parametrize("per_leaf", [1, 2, 8])
def test_hosts_on_other_leaves_are_no_fault(per_leaf):
    assert Fabric(17, 4, per_leaf).outcome().findings == ()


def test_with_one_rail_a_distant_host_is_a_note():
    assert [finding.severity for finding in Fabric(9, 1, per_leaf=8).outcome().findings] == ["info"]


def test_messages():
    assert_messages(RULE, wrong_leaf=miscabled().outcome(), two_hosts=miscabled(hosts=2).outcome())
