import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.gpu_texts import NVLINKS, QUERY, address, nvlink_status, query_xml
from tests.rules.gpu.verdicts import NVIDIA_GPU, NVSWITCH, on_bus, outcome, result, said

RULE = "gpu-fabric-not-ready"
WAITING = {"fabric": {"state": "In Progress", "status": "N/A"}}
A100 = {"fabric": {"state": "N/A", "status": "N/A"}}
MANAGER = {"/proc/80/comm": "nv-fabricmanage"}


def hgx(gpu, init="systemd"):
    return on_bus(NVIDIA_GPU, [0, 1]) | on_bus(NVSWITCH, [9]) | {QUERY: query_xml(gpu, gpu), "/proc/1/comm": init}


def test_waiting_gpus_and_their_dead_links_are_one_finding():
    (finding,) = outcome(hgx(WAITING) | {NVLINKS: nvlink_status([0, 0])}).findings
    assert (finding.rule, finding.severity, finding.subjects) == (RULE, "critical", (address(0), address(1)))
    assert "no nv-fabricmanager process is running" in finding.evidence


@pytest.mark.parametrize("gpu", [WAITING, A100])
@pytest.mark.parametrize(("uptime", "status"), [(299, 0), (301, 2)])
def test_grace_after_boot(gpu, uptime, status):
    assert outcome(hgx(gpu) | {"/proc/uptime": f"{uptime} 1"}).status == status


def test_a100_is_judged_by_the_process_where_that_can_be_seen():
    assert result(RULE, hgx(A100) | MANAGER) == "pass"
    assert result(RULE, hgx(A100, init="bash")) == "skipped"


def test_manager_that_stopped_after_the_gpus_joined():
    assert said(hgx({})) == ["warning NVLink fabric: Fabric Manager is not running"]
    assert result(RULE, hgx({}, init="bash")) == "pass"


@pytest.mark.parametrize(
    ("fabric", "status"),
    [
        ({"health": {"summary": "Healthy", "bandwidth": "Full", "incorrect_configuration": "None"}}, 0),
        ({"health": {"summary": "Limited Capacity", "bandwidth": "Degraded"}}, 1),
        ({"health": {"incorrect_configuration": "No Partition"}}, 1),
        ({"health": {"summary": "Unhealthy"}}, 2),
        ({"status": "Insufficient Resources"}, 2),
    ],
)
def test_multi_node_fabric_needs_no_local_manager(fabric, status):
    gpu = {"c2c_mode": "Enabled", "fabric": {"state": "Completed", "status": "Success"} | fabric}
    found = outcome({QUERY: query_xml({}, gpu), "/proc/1/comm": "systemd"})
    assert found.status == status
    assert all(each.subjects == (address(1),) and "systemctl" not in each.fix for each in found.findings)


def test_no_nvswitch():
    assert result(RULE, {QUERY: query_xml(A100, A100)}) == "not-applicable"


def test_a_failed_registration_gets_no_time_after_boot():
    failed = {"fabric": {"state": "Completed", "status": "Insufficient Resources"}}
    assert outcome(hgx(failed) | MANAGER | {"/proc/uptime": "40 1"}).status == 2


def test_the_messages():
    def second(files, gpu):
        return outcome(files | {QUERY: query_xml({}, gpu)})

    health = {
        "state": "Completed",
        "status": "Success",
        "health": {"summary": "Limited Capacity", "bandwidth": "Degraded"},
    }
    assert_messages(
        RULE,
        waiting=outcome(hgx(WAITING)),
        one_gpu_waiting=second(hgx({}) | MANAGER, WAITING),
        a100_without_the_manager=outcome(hgx(A100)),
        the_manager_stopped=outcome(hgx({})),
        an_impaired_rack=second({}, {"c2c_mode": "Enabled", "fabric": health}),
        in_a_container=outcome(hgx(A100, init="bash")),
    )


def test_gpus_whose_state_is_not_shown_are_unchecked():
    assert result(RULE, on_bus(NVIDIA_GPU, [0, 1])) == "skipped"


def test_switches_that_belong_to_a_guest_need_no_manager_here():
    server = gpu_server(1)
    server.gpus.remove(switch := server.add_gpu(server.root_port(), class_id=0x0680, driver="nvidia-nvswitch"))
    switch.pci.device = 0x22A3
    assert check(server).alarms == {RULE}
    switch.pci.driver = "vfio-pci"
    assert not check(server).alarms


def test_b200_has_no_switch_on_the_bus_and_needs_the_manager_too():
    server = gpu_server(8)
    for gpu in server.gpus:
        gpu.pci.device = 0x2901
    assert check(server).alarms == {RULE}
    server.add_process(80, "nv-fabricmanage")
    assert not check(server).alarms


def test_in_shared_mode_gpus_wait_for_a_tenant():
    server = gpu_server(2)
    server.gpus.remove(switch := server.add_gpu(server.root_port(), class_id=0x0680, driver="nvidia-nvswitch"))
    switch.pci.device = 0x22A3
    server.add_process(80, "nv-fabricmanage")
    server.files[QUERY] = server.tree().files[QUERY].decode().replace("Completed", "Not Started")
    for mode, alarms in ((0, {RULE}), (1, set())):
        server.files["/usr/share/nvidia/nvswitch/fabricmanager.cfg"] = f"LOG_LEVEL=4\nFABRIC_MODE={mode}\n"
        assert check(server).alarms == alarms
