"""Where a card should move, and which NICs count as rails, on servers where one detail decides."""

import pytest

from hostcheck.rules.views.topology.moves import Moves
from hostcheck.rules.views.topology.roles import Roles
from tests.builder import Server, gpu_server
from tests.checking import check
from tests.rules.servers import changed, port_folder, with_files


def lopsided(spare_gbps=None):
    """Two switches with two GPUs each. The first has both rails, and the second may have a spare NIC."""
    server = Server()
    switches = [server.switch(node) for node in (0, 1)]
    for switch in switches:
        server.add_gpu(switch)
        server.add_gpu(switch)
        server.add_nic(switches[0], link_layer="InfiniBand")
    if spare_gbps:
        server.add_nic(switches[1], model=0x1015, gbps=spare_gbps)
    return server, switches[1]


@pytest.mark.parametrize(("gbps", "displaced"), [(25, []), (26, ["mlx5_2"])])
def test_only_a_nic_above_25_gbps_shows_a_slot_to_swap(gbps, displaced):
    server, switch = lopsided(gbps)
    (move,) = check(server).report.views[Moves].all
    assert ([nic.name for nic in move.displaces], move.switch) == (displaced, switch.bdf)


def test_a_switch_on_the_gpus_own_card_has_no_slot():
    server, switch = lopsided()
    switch.vendor = server.gpus[0].pci.vendor
    (move,) = check(server).report.views[Moves].all
    assert move.switch is None and switch.folder.split("/")[3].removeprefix("pci") in move.advice


def fabric(server):
    return [nic.name for nic in check(server).report.views[Roles].fabric]


def with_far_nics(count, gpus, **card):
    """A server whose last rails are not beside their GPUs."""
    server = gpu_server(gpus)
    for nic in server.nics[-count:]:
        server.remove(nic)
    for _ in range(count):
        server.add_nic(server.root_port(), **card)
    return server


@pytest.mark.parametrize(("far", "gpus", "rails"), [(1, 2, 1), (2, 8, 6), (2, 4, 4)])
def test_other_cards_in_far_slots_are_rails_only_where_over_a_quarter_are_missing(far, gpus, rails):
    server = with_far_nics(far, gpus)
    for nic in server.nics[-far:]:
        with_files(server, {port_folder(nic).replace("ports/1", "board_id"): "MT_0000000999"})
    assert len(fabric(server)) == rails


@pytest.mark.parametrize(("gbps", "rails"), [(40, ["mlx5_0"]), (39, [])])
def test_ethernet_is_a_fabric_from_40_gbps(gbps, rails):
    assert fabric(gpu_server(1, gbps=gbps)) == rails


@pytest.mark.parametrize(("gbps", "rails"), [(200, 4), (199, 3)])
def test_another_model_in_a_rails_place_is_one_from_half_its_rate(gbps, rails):
    server = gpu_server(4)
    changed(server.nics[3], gbps=gbps).pci.device = 0x101D
    assert len(fabric(server)) == rails
