import pytest

from tests.builder import Server, gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.results import check_files
from tests.rules.servers import changed, with_files, with_process

RULE = "device-missing"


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


def after_losing(choose):
    after = later(server := gpu_server(2))
    after.remove(choose(after))
    return check(after, since=server)


def test_a_gpu_is_gone_though_another_device_has_its_address():
    after = later(server := gpu_server(2))
    changed(after.gpus.pop().pci, class_id=0x0108, vendor=0x144D, driver="nvme")
    assert check(after, since=server).subjects(RULE) == {server.gpus[1].pci.bdf}


@pytest.mark.parametrize(("uptime", "result"), [(299, "skipped"), (301, "fail")])
def test_drivers_get_time_after_boot(uptime, result):
    server = changed(gpu_server(2), uptime=uptime)
    server.gpus[1].pci.driver = None
    assert check(server).results[RULE] == result


@pytest.mark.parametrize(
    ("line", "result"),
    [("gpus = 3", "pass"), ("gpus = 5", "fail"), ("fabric_nics = 3", "pass"), ("fabric_nics = 5", "fail")],
)
def test_a_count_is_a_least_number(server, line, result):
    assert check(server, config=f"[expect]\n{line}").results[RULE] == result


def test_a_spare_card_matters_only_without_its_driver():
    server = gpu_server(2)
    spare = server.add_nic(server.root_port())
    server.files["/sys/class/infiniband/mlx5_2"] = None
    assert not check(server).alarms
    spare.pci.driver = None
    assert check(server).alarms == {RULE}


def test_a_rail_that_was_given_to_a_guest_is_unchecked():
    after = with_files(later(server := gpu_server(2)), {"/sys/class/infiniband/mlx5_1": None})
    after.nics[1].pci.driver = "vfio-pci"
    assert check(after, since=server).results[RULE] == "skipped"


def test_the_messages():
    dead, driverless = gpu_server(2), gpu_server(2)
    dead.files[f"{dead.nics[0].pci.folder}/config"] = b"\xff" * 4096
    driverless.gpus[1].pci.driver = None
    bare = with_files(gpu_server(2), {"/sys/class/infiniband/mlx5_1": None})
    never = with_files(gpu_server(2), {f"/sys/class/infiniband/mlx5_{number}": None for number in (0, 1)})
    never.add_nic(never.root_port(), model=0x101D, gbps=100)
    assert_messages(
        RULE,
        a_gpu_is_gone=after_losing(lambda server: server.gpus[1]),
        a_nic_is_gone=after_losing(lambda server: server.nics[1]),
        a_dead_nic=check(dead),
        no_driver=check(driverless),
        no_rdma_device=check(bare),
        no_rail_has_ever_had_one=check(never),
        perhaps_in_a_pod=check(with_process(bare, 700, "kubelet")),
        short_of_the_config=check(gpu_server(2), config="[expect]\ngpus = 4\nfabric_nics = 4"),
    )


def test_a_count_is_unchecked_where_the_devices_are_not_shown():
    result = check_files({"/proc/uptime": "9000 1"}, config="[expect]\ngpus = 8\nfabric_nics = 8")
    assert (result.alarms, result.results[RULE]) == (set(), "skipped")


def test_a_device_whose_config_space_cannot_be_read_is_unchecked():
    server = gpu_server(1)
    assert check(with_files(server, {f"{server.gpus[0].pci.folder}/config": None})).results[RULE] == "skipped"


def test_a_far_rail_that_lost_its_rdma_device_is_remembered():
    server = gpu_server(2)
    server.nccl_conf["NCCL_IB_HCA"] = "=mlx5_0,mlx5_1,mlx5_2"
    server.add_nic(server.root_port())
    after = with_files(later(server), {"/sys/class/infiniband/mlx5_2": None})
    assert check(after, since=server).finding(RULE).summary == "mlx5_2: is on the PCI bus, but has no RDMA device"


def test_slurm_alone_moves_no_device_into_a_container():
    server = with_files(gpu_server(2), {"/sys/class/infiniband/mlx5_1": None})
    assert check(with_process(server, 900, "slurmd")).results[RULE] == "fail"
    server.nics[1].pci.driver = None
    assert check(with_process(server, 700, "kubelet")).results[RULE] == "fail"


def test_a_loss_that_renumbers_the_buses_ends_with_its_repair():
    whole, short = gpu_server(4), Server()
    short.root_port()  # which moves every later bus
    for number in range(4):
        short.add_nic(switch := short.switch(node=number // 2))
        if number != 1:
            short.add_gpu(switch)
    short.nccl_conf, short.boot_id = whole.nccl_conf, "boot-2"
    broken = check(short, state=check(whole).state)
    assert [each.summary for each in broken.findings if each.rule == RULE] == ["the host has 3 GPUs, but had 4 before"]
    assert not check(changed(whole, boot_id="boot-3"), state=broken.state).alarms
