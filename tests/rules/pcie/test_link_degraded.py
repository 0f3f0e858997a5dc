import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.gpu_texts import H100, QUERY, query_xml
from tests.rules.results import as_json, check_files
from tests.rules.servers import amd_server, bonded_server, changed, on_grace, with_files

RULE = "pcie-link-degraded"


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


def linked(link, state="P0", server=None):
    server = server or gpu_server(2)
    server.gpus[0].pci.link, server.gpus[0].state = link, state
    return server


def in_slot(link, **nic):
    server = gpu_server(1, **nic)
    server.nics[0].port.max_link = server.nics[0].pci.link = link
    return server


def pasted(*widths, models=None):
    """nvidia-smi's output alone."""
    gpus = [
        {
            "product_name": model,
            "pci": {
                "pci_gpu_link_info": {
                    "pcie_gen": {"max_link_gen": 5, "current_link_gen": 5},
                    "link_widths": {"max_link_width": "16x", "current_link_width": f"{width}x"},
                }
            },
        }
        for width, model in zip(widths, models or [H100] * len(widths), strict=True)
    ]
    return check_files({QUERY: query_xml(*gpus)})


@pytest.mark.parametrize(("link", "result"), [((32, 8), "fail"), ((2.5, 8), "fail"), ((2.5, 16), "pass")])
def test_an_idle_gpu_may_slow_its_link_but_not_narrow_it(link, result):
    assert check(linked(link, "P8")).results[RULE] == result


@pytest.mark.parametrize(("class_id", "result"), [(0x0300, "skipped"), (0x1200, "fail")])
def test_only_amds_display_cards_may_narrow_their_link_when_idle(class_id, result):
    assert check(linked((32, 8), server=amd_server(class_id))).results[RULE] == result


def test_a_geforce_card_may_not_narrow_its_link():
    server = linked((32, 8), "P8")
    server.gpus[0].pci.class_id = 0x0300
    assert check(server).results[RULE] == "fail"


def test_a_gpu_that_woke_when_it_was_asked_is_judged_by_the_drivers_figure():
    awake = gpu_server(2).tree().files[QUERY]
    assert check(with_files(linked((2.5, 16)), {QUERY: awake})).results[RULE] == "pass"


def test_on_grace_only_the_nics_links_count():
    server = on_grace(linked((16, 1)))
    assert not check(server).alarms
    server.nics[0].pci.link = (32, 8)
    assert check(server).finding(RULE).label == "mlx5_0"


@pytest.mark.parametrize(("gbps", "result"), [(40, "pass"), (56, "fail")])
def test_a_slot_need_only_carry_the_data_of_a_coded_line(gbps, result):
    assert check(in_slot((5, 8), gbps=gbps, link_layer="InfiniBand")).results[RULE] == result


def test_a_slots_size_is_not_judged_in_a_guest_or_on_grace():
    assert not check(changed(in_slot((16, 16)), is_guest=True)).alarms
    assert not check(on_grace(in_slot((16, 16)))).alarms


def test_without_the_slot_a_gpu_is_held_against_those_of_its_model():
    assert pasted(16, 8, 16).finding(RULE).label == "GPU1"
    assert RULE not in pasted(8, 8, 8).alarms
    assert RULE not in pasted(16, 8, 16, models=[H100, "NVIDIA T4", H100]).alarms


def test_the_messages():
    uplink, nic = gpu_server(1), gpu_server(1)
    uplink.devices[1].link, nic.nics[0].pci.link = (8, 16), (32, 8)
    assert_messages(
        RULE,
        a_narrow_nic=check(nic),
        a_slow_busy_gpu=check(linked((16, 16))),
        a_slow_uplink=check(uplink),
        a_small_slot=check(in_slot((16, 16))),
        the_gpu_tools_output_alone=pasted(16, 8),
        in_a_guest=check(changed(nic, is_guest=True)),
    )


def test_a_device_that_sleeps_is_neither_degraded_nor_missing():
    server = linked((2.5, 1))
    result = check(with_files(server, {f"{server.gpus[0].pci.folder}/power/runtime_status": "suspended\n"}))
    assert (result.results[RULE], result.results["device-missing"]) == ("pass", "pass")
    assert as_json(result)["inventory"]["facts"]["gpu_pcie"] == "Gen5 x16"


def test_the_fix_names_the_slot_where_the_firmware_does():
    server = linked((32, 8))
    server.files["/sys/bus/pci/slots/7/address"] = server.gpus[0].pci.bdf.removesuffix(".0")
    assert "It is in slot 7." in check(server).finding(RULE).fix


def test_a_bonds_slot_must_carry_one_member():
    server = bonded_server()
    assert check(server).results[RULE] == "pass"
    server.nics[0].port.max_link = server.nics[0].pci.link = (16, 16)
    assert check(server).results[RULE] == "fail"


def test_an_adapter_has_two_slots_at_most():
    server = gpu_server(3)
    for nic in server.nics:
        nic.port.max_link = nic.pci.link = (8, 16)
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/sys_image_guid"] = "0000:5eff:fe00:aaaa\n"
    assert check(server).finding(RULE).what.endswith("the port's 200 Gb/s")


def test_a_bond_that_states_the_sum_of_its_members_needs_no_larger_slot():
    server = bonded_server(gbps=200)
    server.nics[0].port.max_link = server.nics[0].pci.link = (16, 16)
    server.files |= {f"{nic.pci.folder}/net/{nic.netdev}/speed": "200000\n" for nic in server.nics}
    server.links |= {f"{nic.pci.folder}/net/{nic.netdev}/master": "/sys/class/net/bond0" for nic in server.nics}
    assert check(server).results[RULE] == "pass"
