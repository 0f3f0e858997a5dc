import pytest

from tests.fabrics import Fabric
from tests.golden import assert_messages

RULE = "fabric-dscp-rewritten"


@pytest.mark.parametrize("hosts", [2, 3, 4, 9])
@pytest.mark.parametrize("direction", ["to", "from"])
def test_the_port_is_named_and_not_its_partners(hosts, direction):
    fabric = Fabric(hosts).stage("gpu-02", "mlx5_0", [direction], dscp=0)
    assert fabric.alarms() == [(RULE, "gpu-02", "mlx5_0")]


def test_two_hosts_with_one_rail_cannot_be_told_apart():
    assert Fabric(2, 1).stage("gpu-02", "mlx5_0", ["to"], dscp=0).alarms() == [(RULE, "mlx5_0")]


def test_infiniband_has_no_dscp():
    checks = Fabric(traffic_class=None).outcome().checks
    assert next(check.result for check in checks if check.rule == RULE) == "not-applicable"


def test_messages():
    assert_messages(
        RULE,
        one_port=Fabric().stage("gpu-02", "mlx5_0", ["to"], dscp=0).outcome(),
        whole_rail=Fabric().stage_rail("mlx5_0", dscp=0).outcome(),
    )
