from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.rules.results import check_probe

RULE = "roce-rail-unreachable"


def cut_off(**nic):
    return check_probe(gpu_server(1, **nic), peer_gbps=400, is_unreachable=True, failure="Failed status 12")


def test_a_slow_rail_is_reachable_and_loopback_proves_nothing():
    assert check_probe(gpu_server(1), 10, peer_gbps=400).results[RULE] == "pass"
    assert check_probe(gpu_server(1), 390).results[RULE] == "not-applicable"


def test_the_messages():
    blocked = check_probe(gpu_server(1), peer_gbps=400, failure="Couldn't connect to gpu-02:18515")
    assert_messages(RULE, roce=cut_off(), infiniband=cut_off(link_layer="InfiniBand"), a_blocked_tcp_port=blocked)
