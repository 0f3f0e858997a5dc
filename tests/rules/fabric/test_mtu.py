from tests.fabrics import Fabric
from tests.golden import assert_messages

RULE = "fabric-mtu"


def test_a_small_mtu_is_one_finding_and_not_also_a_slow_nic():
    assert Fabric().stage("gpu-02", "mlx5_0", ["to"], mtu=1448).alarms() == [(RULE, "gpu-02", "mlx5_0")]


def test_a_whole_rail_is_one_finding_that_blames_no_host():
    assert Fabric(8).stage_rail("mlx5_1", mtu=1448).alarms() == [(RULE, "mlx5_1")]


def test_messages():
    assert_messages(RULE, one_port=Fabric().stage("gpu-02", "mlx5_0", ["to"], mtu=1448).outcome())
