from tests.checking import check
from tests.rules.servers import shared_switches


def test_uneven_nics_are_an_imbalance_and_few_even_ones_are_not():
    assert check(shared_switches(nics=(2, 1))).alarms == {"gpu-nic-imbalance"}
    assert not check(shared_switches(nics=(1, 1))).alarms
    assert not check(shared_switches(nics=(2, 1), gpus=1)).alarms


def test_a_nic_without_its_driver_is_the_one_cause_of_an_imbalance():
    server = shared_switches()
    server.nics[3].pci.driver = None
    server.files["/sys/class/infiniband/mlx5_3"] = None
    assert check(server).alarms == {"device-missing"}
