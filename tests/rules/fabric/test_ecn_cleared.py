from tests.fabrics import Fabric
from tests.golden import assert_messages

RULE = "fabric-ecn-cleared"


def pollara():
    fabric = Fabric()
    fabric.has_plain_datagrams = True
    return fabric


def test_the_port_that_clears_ecn_is_named():
    assert Fabric().stage("gpu-04", "mlx5_1", ["from"], clears_ecn=True).alarms() == [(RULE, "gpu-04", "mlx5_1")]


def test_a_nic_that_clears_the_bits_of_datagrams_itself_is_no_fault():
    assert pollara().alarms() == []


def test_messages():
    one_port = Fabric().stage("gpu-04", "mlx5_1", ["from"], clears_ecn=True)
    assert_messages(RULE, one_port=one_port.outcome(), pollara=pollara().outcome())
