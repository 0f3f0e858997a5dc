from tests.fabrics import Fabric
from tests.golden import assert_messages

RULE = "fabric-packet-loss"


def with_dropping_spine(**shape):
    fabric = Fabric(**shape)
    fabric.spine = {"drops": 15}
    return fabric


def test_a_dropping_spine_blames_no_host():
    assert with_dropping_spine().alarms() == [(RULE, "mlx5_0", "mlx5_1")]
    assert with_dropping_spine(hosts=64, rails=1, per_leaf=8).alarms() == [(RULE, "mlx5_0")]


def test_a_lossy_cable_names_its_nic():
    assert Fabric().stage("gpu-03", "mlx5_1", loses=4).alarms() == [(RULE, "gpu-03", "mlx5_1")]


def test_a_loss_that_does_not_repeat_is_no_alarm():
    fabric = Fabric().stage("gpu-03", "mlx5_1", loses=4)
    count_arrivals = fabric.count_arrivals
    fabric.count_arrivals = lambda host: (fabric.faults.clear(), count_arrivals(host))[1]
    assert fabric.alarms() == []


def test_messages():
    assert_messages(
        RULE, spine=with_dropping_spine().outcome(), cable=Fabric().stage("gpu-03", "mlx5_1", ["to"], loses=4).outcome()
    )
