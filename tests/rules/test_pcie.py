import pytest

from tests.builder import Server, gpu_server
from tests.checking import check, later


@pytest.fixture
def server():
    return gpu_server(4)


def test_a_narrow_link_names_its_nic(server):
    server.nics[3].pci.link = (32, 8)
    assert check(server).subjects("pcie-link-degraded") == {"mlx5_3", server.nics[3].pci.bdf}


def test_the_slower_end_sets_the_expectation(server):
    server.gpus[0].port.max_link = server.gpus[0].pci.link = (16, 16)
    assert not check(server).alarms


@pytest.mark.parametrize(("state", "alarms"), [("P8", set()), ("P0", {"pcie-link-degraded"})])
def test_a_slow_gpu_link_counts_only_under_load(server, state, alarms):
    server.gpus[0].pci.link, server.gpus[0].state = (2.5, 16), state
    assert check(server).alarms == alarms


def test_a_slow_gpu_link_is_unchecked_without_the_gpu_tool(server):
    server.gpus[0].pci.link = (2.5, 16)
    server.files["/commands/nvidia-smi_-q_-x"] = None
    assert check(server).results["pcie-link-degraded"] == "skipped"


def test_a_switch_uplink_is_one_finding_for_all_below_it(server):
    server.devices[1].link = (8, 16)
    result = check(server)
    assert len(result.findings) == 1
    assert result.subjects("pcie-link-degraded") >= {"mlx5_0", server.gpus[0].pci.bdf, server.devices[1].bdf}


def test_a_slot_can_be_too_slow_for_its_nic(server):
    server.nics[0].port.max_link = server.nics[0].pci.link = (16, 16)
    assert "less than the port's 400 Gb/s" in check(server).finding("pcie-link-degraded").what


def test_an_adapter_in_two_slots_needs_half_its_rate_of_each(server):
    for nic in server.nics[:2]:
        nic.port.max_link = nic.pci.link = (16, 16)
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/sys_image_guid"] = "0000:5eff:fe00:aaaa\n"
    assert not check(server).alarms


def test_a_guests_links_are_unchecked(server):
    server.is_guest, server.nics[0].pci.link = True, (2.5, 1)
    assert check(server).results["pcie-link-degraded"] == "skipped"


@pytest.mark.parametrize(("gpus", "severities"), [(1, []), (2, ["info"]), (4, ["info"]), (5, ["warning"])])
def test_oversubscription_warns_above_four_to_one(gpus, severities):
    server = Server()
    switch = server.switch()
    for _ in range(gpus):
        server.add_gpu(switch)
    assert [finding.severity for finding in check(server).findings] == severities


def test_acs_counts_only_on_ports_that_peer_traffic_crosses(server):
    server.devices[0].acs = 0x1D
    assert not check(server).findings
    server.nics[1].port.acs = 0x1D
    assert check(server).finding("pcie-acs-redirect").commands == (
        f"setpci -s {server.nics[1].port.bdf} ECAP_ACS+0x6.w=0000",
    )


def test_acs_is_never_to_be_turned_off_where_guests_need_it(server):
    server.gpus[1].port.acs, server.gpus[0].pci.driver = 0x1D, "vfio-pci"
    finding = check(server).finding("pcie-acs-redirect")
    assert (finding.severity, finding.commands) == ("info", ())


def test_acs_with_ats_is_no_fault(server):
    server.gpus[1].port.acs, server.nics[1].pci.ats = 0x5D, True
    assert not check(server).findings


def test_without_root_acs_is_unchecked(server):
    server.files |= {f"{device.folder}/config": device.config()[:64] for device in server.devices}
    assert check(server).why_unchecked("pcie-acs-redirect") == {"needs root"}


def test_a_translating_iommu_is_a_fault_on_bare_metal_only(server):
    server.gpus[0].pci.iommu = "DMA-FQ"
    assert check(server).alarms == {"iommu-translation"}
    server.is_guest = True
    assert not check(server).alarms


@pytest.mark.parametrize(("payload", "port", "is_fault"), [(128, 256, True), (512, 256, True), (256, 512, False)])
def test_payload_sizes(server, payload, port, is_fault):
    server.nics[0].pci.payload, server.nics[0].port.payload = payload, port
    assert check(server).alarms == ({"pcie-payload-mismatch"} if is_fault else set())


@pytest.mark.parametrize(
    ("errors", "severities"),
    [
        ({"correctable": 9005}, []),
        ({"correctable": 9500}, ["warning"]),
        ({"nonfatal": 1}, ["warning"]),
        ({"fatal": 1}, ["critical"]),
    ],
)
def test_aer_is_judged_by_growth_at_either_end(server, errors, severities):
    server.nics[2].port.aer = {"correctable": 9000}
    after = later(server)
    after.nics[2].port.aer |= errors
    assert [each.severity for each in check(after, since=server).findings if "mlx5_2" in each.subjects] == severities


@pytest.mark.parametrize(("recoveries", "result"), [(3, "pass"), (3000, "fail")])
def test_a_nic_shows_its_links_errors_where_aer_counts_none(server, recoveries, result):
    after = later(server)
    after.nics[2].counters["rx_pci_signal_integrity"] = recoveries
    assert check(after, since=server).results["pcie-errors"] == result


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
