import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import check_probe

RULE = "rdma-bandwidth-low"


def narrow(is_slot=False):
    """Its link carries about 227 Gb/s."""
    server = gpu_server(1)
    server.nics[0].pci.link = (32, 8)
    server.nics[0].port.max_link = (32, 8 if is_slot else 16)
    return server


@pytest.mark.parametrize(("gbps", "result"), [(360, "pass"), (359.9, "fail"), (0, "fail"), (None, "skipped")])
def test_nine_tenths_of_the_line_rate_are_enough(gbps, result):
    assert check_probe(gpu_server(1), gbps).results[RULE] == result


@pytest.mark.parametrize(("gbps", "is_ceiling"), [(171, True), (169, False)])
def test_a_link_is_the_ceiling_only_where_the_rate_comes_near_it(gbps, is_ceiling):
    assert ("bottleneck" in check_probe(narrow(), gbps).finding(RULE).what) == is_ceiling


@pytest.mark.parametrize(("gbps", "peer", "is_ceiling"), [(150, 200, True), (149, 200, False), (350, 360, False)])
def test_so_is_a_slower_port_of_the_peer(gbps, peer, is_ceiling):
    assert ("bottleneck" in check_probe(gpu_server(1), gbps, peer_gbps=peer).finding(RULE).what) == is_ceiling


def test_an_unreachable_rail_is_left_to_its_own_rule():
    assert check_probe(gpu_server(1), peer_gbps=400, is_unreachable=True).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(
        RULE,
        from_a_gpu=check_probe(gpu_server(1), 210),
        from_host_memory=check_probe(gpu_server(1), 210, memory="host"),
        to_a_peer=check_probe(gpu_server(1), 210, peer_gbps=400),
        to_a_slower_peer=check_probe(gpu_server(1), 196, peer_gbps=200),
        behind_a_degraded_link=check_probe(narrow(), 221.3, peer_gbps=400),
        in_a_small_slot=check_probe(narrow(is_slot=True), 221.3),
    )


@pytest.mark.parametrize(("memory", "suggests_a_gpu"), [("host", True), ("GPU0", False)])
def test_a_board_that_is_built_narrow_is_a_note(memory, suggests_a_gpu):
    server = narrow(is_slot=True)
    server.nics[0].pci.max_link = (32, 8)
    finding = check_probe(server, 221.3, memory=memory).finding(RULE)
    assert (finding.severity, "a perftest with GPU support" in finding.advice) == ("info", suggests_a_gpu)


def test_a_narrow_link_above_the_switch_is_not_the_nics_slot():
    server = gpu_server(1)
    root, switch = server.devices[:2]
    root.max_link = root.link = switch.link = (32, 8)
    assert "designed this way" in check_probe(server, 221.3, memory="host").finding(RULE).advice
