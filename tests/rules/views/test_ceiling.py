import pytest

from hostcheck.outputs.report.text import ceiling_of, overview
from tests.builder import Server, gpu_server
from tests.checking import check, later
from tests.sick_hosts import FAULTS, fault, nic


def ceiling(server, **options):
    found = ceiling_of(check(server, **options).report)
    return found and (round(found[0]), round(found[1]), list(found.set_by))


def idle_and_narrow(server):
    server.gpus[2].state, server.gpus[2].pci.link = "P8", (2.5, 8)


def down_and_slow(server):
    server.nics[0].state, server.nics[3].gbps = "DOWN", 100


def narrow_uplink(server):
    next(each for each in server.devices if each.device == 0xC030).link = (32, 4)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (FAULTS["rdma-rate-degraded"], (100, 200, ["mlx5_1"])),
        (FAULTS["rdma-port-down"], (150, 200, ["mlx5_1"])),
        (FAULTS["pcie-link-degraded"], (126, 200, ["mlx5_1"])),
        (FAULTS["nccl-hca-selection"], (50, 200, ["mlx5_1", "mlx5_2", "mlx5_3"])),
        (idle_and_narrow, (126, 200, ["GPU2"])),
        (down_and_slow, (38, 200, ["mlx5_3", "mlx5_0"])),
        (narrow_uplink, None),  # GPUDirect stays below it
        (fault(nic, mtu=1500), None),
        (FAULTS["nccl-tcp-fallback"], None),
        (lambda server: None, None),
    ],
)
def test_the_slowest_rail_paces_the_rails_that_work(spoil, expected):
    spoil(server := gpu_server(4))
    assert ceiling(server) == expected


def test_the_line_says_what_sets_it_and_that_it_is_arithmetic():
    server = gpu_server(8)
    server.nics[7].gbps = 200
    line = "Ring collectives can reach at most 200 of 400 GB/s, limited by mlx5_7 (calculated from link rates)."
    assert line in overview(check(server).report)
    assert ceiling(server, config='[[silence]]\nrule = "rdma-rate-degraded"\nreason = "known"') is None


def test_a_nic_that_is_gone_and_a_rate_below_the_config():
    after = later(before := gpu_server(4))
    after.remove(after.nics[2])
    assert ceiling(after, since=before) == (150, 200, ["mlx5_2"])
    assert ceiling(after, config="[expect]\nfabric_nics = 4") == (150, 200, ["a missing NIC"])
    assert ceiling(gpu_server(2, gbps=100), config="[expect]\ngbps = 400") == (25, 100, ["mlx5_0", "mlx5_1"])


def test_a_slot_that_is_too_slow_for_its_nic():
    server = Server(sockets=1)
    server.add_gpu(switch := server.switch())
    card = server.add_nic(switch)
    card.pci.link = card.port.max_link = (16, 16)
    assert ceiling(server) == (32, 50, ["mlx5_0"])
