import pytest

from tests.checking import check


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
