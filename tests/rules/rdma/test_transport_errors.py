from tests.builder import gpu_server
from tests.rules.results import grown


def test_a_lossy_fabric_may_lose_packets():
    assert not grown(gpu_server(2, pfc=()), packet_seq_err=10**6, rx_prio3_discards=50).findings
