"""A rail in a wrong slot is still a rail, and no other card takes its role."""

import pytest

from hostcheck.collectors.host import collect
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.topology.roles import Roles
from tests.checking import check
from tests.designs import DESIGNS, ON_BOTH_CPUS, on_both_cpus
from tests.rules.servers import shared_switches


def fabric(server):
    return {nic.name for nic in Views(collect(server.capture()), Policy(), History(), Viewpoint())[Roles].fabric}


def moves(design):
    """The first and the last rail, to each CPU slot and to the first and the last switch."""
    slots = design.slots
    for moved in (0, len(design.rail_slots) - 1):
        for slot in dict.fromkeys((slots[0], *slots[-3:])):
            if slot != design.rail_slots[moved]:
                yield moved, slot


@pytest.mark.parametrize("name", DESIGNS)
def test_no_role_changes_when_one_rail_moves(name):
    design = DESIGNS[name]
    as_built = design.build()
    rails = {nic.name for nic in as_built.nics if nic.name.startswith("rail_")}
    assert fabric(as_built) == rails
    for moved, slot in moves(design):
        assert fabric(design.build(moved, slot)) == rails, (moved, slot)


def advice(server, rule):
    return {finding.advice.partition(" Until then")[0] for finding in check(server).findings if finding.rule == rule}


def test_the_fix_names_the_card_and_the_switch():
    server = DESIGNS["dgx-h100"].build(0, ("cpu", 1))
    card, switch = server.nics[0].pci.bdf, server.gpus[0].pci.folder.split("/")[-3]
    assert advice(server, "gpu-nic-root-mismatch") == {
        f"Move rail_0 ({card}) to a slot of PCIe switch {switch}, which holds GPU0."
    }


def test_a_card_is_moved_only_if_one_is_spare():
    (spare,) = advice(shared_switches(nics=(3, 1)), "gpu-nic-imbalance")
    (none_spare,) = advice(shared_switches(nics=(2, 1)), "gpu-nic-imbalance")
    assert spare.startswith("Move mlx5_2 ")
    assert spare.endswith("which holds GPU[4-7].")
    assert none_spare.startswith("Add a NIC")


@pytest.mark.parametrize(("others", "severity"), [(2, "warning"), (0, "info")])
def test_rails_in_cpu_slots_are_an_alarm_if_other_cards_have_the_slots_on_the_switches(others, severity):
    design = DESIGNS["pcie-bluefields-on-the-switches"]
    result = check(design._replace(rail_slots=ON_BOTH_CPUS, others=design.others[:others]).build())
    first = next(finding for finding in result.findings if finding.rule == "gpu-nic-root-mismatch")
    assert (first.severity, "swap it with storage_0" in first.advice) == (severity, bool(others))
    assert "Move rail_0" in first.advice


def test_a_gpu_in_a_cpu_slot_with_its_own_rail_is_no_imbalance():
    server = shared_switches(nics=(1, 1))
    first, second = server.root_port(), server.root_port()
    second.folder = f"{first.folder.rpartition('/')[0]}/{second.bdf}"
    server.add_gpu(first)
    server.add_nic(second, link_layer=server.nics[0].link_layer, gbps=server.nics[0].gbps)
    assert "mlx5_2" in fabric(server)
    assert not check(server).alarms


def test_the_fix_names_all_the_equal_cards_that_the_moved_rail_may_be():
    design = DESIGNS["dgx-h100"]
    (text,) = advice(design._replace(others=on_both_cpus(design.rail)).build(0, ("cpu", 1)), "gpu-nic-root-mismatch")
    assert text.startswith("If one of rail_0, storage_[0-1] is cabled to the GPU fabric, move it to a slot of PCIe")
