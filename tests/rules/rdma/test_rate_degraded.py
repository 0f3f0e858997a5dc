from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import bonded_server, odd_rail

RULE = "rdma-rate-degraded"


def test_a_slow_rail_is_told_by_its_siblings_or_its_past(server):
    server.nics[2].gbps = 200
    assert check(server).subjects("rdma-rate-degraded") == {"mlx5_2", server.nics[2].pci.bdf}
    assert not check(gpu_server(1, gbps=200)).alarms
    assert check(gpu_server(1, gbps=200), state=check(gpu_server(1)).state).alarms == {"rdma-rate-degraded"}


def test_slow_rails_are_found_though_they_are_the_most(server):
    for nic in server.nics[:3]:
        nic.gbps = 200
    slow = [finding.label for finding in check(server).findings if finding.rule == "rdma-rate-degraded"]
    assert slow == ["mlx5_0", "mlx5_1", "mlx5_2"]


def test_one_faster_card_of_another_model_makes_no_rail_slow(server):
    server.nics[0].gbps, server.nics[0].pci.device = 800, 0x1023
    assert "rdma-rate-degraded" not in check(server).alarms


def test_a_slower_model_among_the_rails_is_flagged():
    server = odd_rail(gbps=200)
    server.nics[1].pci.device = 0x101B
    assert check(server).finding(RULE).label == "mlx5_1"


def test_a_rail_is_held_only_against_its_own_link_layer():
    assert RULE not in check(odd_rail(gbps=200, link_layer="InfiniBand"), config='[nics]\nfabric = ["mlx5_*"]').alarms


def test_a_rail_that_got_faster_or_stayed_passes():
    for before in (200, 400):
        assert check(gpu_server(1), state=check(gpu_server(1, gbps=before)).state).results[RULE] == "pass"


def test_the_messages():
    slowed = check(gpu_server(1, gbps=200, switch=None), state=check(gpu_server(1)).state)
    assert_messages(RULE, below_its_siblings=check(odd_rail(gbps=200)), below_its_past=slowed)


def test_cards_of_unknown_model_are_not_taken_for_equals():
    server = odd_rail(gbps=800)
    server.files |= {f"{nic.pci.folder}/device": None for nic in server.nics}
    assert RULE not in check(server, config='[nics]\nfabric = ["mlx5_*"]').alarms


def test_a_rail_whose_past_rate_is_not_known_passes():
    before = gpu_server(2)
    before.nics[1].state = "DOWN"
    assert check(gpu_server(2), state=check(before).state).results[RULE] == "pass"


def test_rails_that_are_all_slow_take_the_config_to_tell():
    expected = "[expect]\ngbps = 400"
    assert not check(gpu_server(2, gbps=100)).alarms
    assert not check(gpu_server(2), config=expected).alarms
    slow = check(gpu_server(2, gbps=100), config=expected)
    assert slow.finding(RULE).summary == "mlx5_0: the link runs at 100 Gb/s, but the config expects 400"


def test_a_bond_is_expected_at_the_sum_of_its_members():
    server = bonded_server()
    server.files["/sys/class/net/bond0/bonding/mode"] = "802.3ad 4"
    assert check(server, config="[expect]\ngbps = 800").results[RULE] == "pass"
    assert RULE in check(server, config="[expect]\ngbps = 1600").alarms
