from tests.builder import Server
from tests.checking import check, later


def test_a_lost_nic_is_one_finding_and_outlasts_a_reboot(server):
    after = later(server)
    after.remove(after.nics[3])
    state = check(after, state=check(server).state).state
    after.boot_id = "boot-2"
    result = check(after, state=state)
    assert result.alarms == {"device-missing"}
    assert {"mlx5_3", server.nics[3].pci.bdf} <= result.subjects("device-missing")
    assert not check(later(server), state=result.state).alarms


def test_devices_that_only_moved_are_not_missing(server):
    moved = Server()
    moved.root_port()
    for number in range(4):
        switch = moved.switch(number // 2)
        moved.add_gpu(switch)
        moved.add_nic(switch)
    assert not check(moved, state=check(server).state).alarms


def test_a_rail_that_may_be_in_a_pod_is_unchecked(server):
    after = later(server)
    after.files["/sys/class/infiniband/mlx5_3"] = None
    assert "device-missing" in check(after, since=server).alarms
    after.add_process(700, "kubelet")
    result = check(after, since=server)
    assert (result.alarms, result.results["device-missing"]) == (set(), "skipped")


def test_a_dead_or_driverless_device_is_missing(server):
    server.files[f"{server.gpus[0].pci.folder}/config"] = b"\xff" * 4096
    server.gpus[1].pci.driver = None
    assert check(server).subjects("device-missing") == {gpu.pci.bdf for gpu in server.gpus[:2]}


def test_a_configured_count_is_held(server):
    assert not check(server, config="[expect]\ngpus = 4\nfabric_nics = 4").alarms
    assert check(server, config="[expect]\ngpus = 8").alarms == {"device-missing"}
