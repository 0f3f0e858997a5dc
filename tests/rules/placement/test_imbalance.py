from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.servers import shared_switches, with_process

RULE = "gpu-nic-imbalance"


def test_uneven_nics_are_an_imbalance_and_few_even_ones_are_not():
    assert check(shared_switches(nics=(2, 1))).alarms == {"gpu-nic-imbalance"}
    assert not check(shared_switches(nics=(1, 1))).alarms
    assert not check(shared_switches(nics=(2, 1), gpus=1)).alarms


def test_a_nic_without_its_driver_is_the_one_cause_of_an_imbalance():
    server = shared_switches()
    server.nics[3].pci.driver = None
    server.files["/sys/class/infiniband/mlx5_3"] = None
    assert check(server).alarms == {"device-missing"}


def test_a_nic_that_was_lost_or_may_be_in_a_pod_makes_no_imbalance():
    after = later(server := shared_switches(gpus=2))
    after.files["/sys/class/infiniband/mlx5_3"] = None
    assert check(with_process(later(after), 700, "kubelet")).results[RULE] == "skipped"
    after.remove(after.nics[3])
    assert check(after, since=server).alarms == {"device-missing"}
    assert check(after, since=later(after, -60)).alarms == {RULE}


def test_the_messages():
    assert_messages(RULE, one_switch_has_fewer_nics=check(shared_switches(nics=(2, 1), gpus=2)))
