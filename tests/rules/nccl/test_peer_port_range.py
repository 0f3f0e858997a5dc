"""A fallback to TCP is proven although the peer's kernel takes its ports from another range."""

import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.rules.servers import with_files, with_job

GB = 10**9


def job_with(*connections):
    """Each connection is a far port, the bytes sent and the bytes received."""
    server = with_job(gpu_server(1), uses_rdma=False)
    rows = ""
    for number, (far_port, sent, received) in enumerate(connections):
        server.links[f"/proc/5000/fd/{20 + number}"] = f"socket:[8{number}]"
        rows += f"ESTAB 0 0 192.0.2.10:{40001 + number} 192.0.2.11:{far_port} ino:8{number}\n"
        rows += f"\t cubic bytes_acked:{sent} bytes_received:{received}\n"
    return with_files(server, {"/commands/ss_-Htine": rows})


@pytest.mark.parametrize(
    ("connections", "is_proven"),
    [
        pytest.param([(12001, GB, 0), (15013, GB, 0), (11002, 0, GB), (17004, 0, GB)], True, id="a ring"),
        pytest.param([(9000, GB, 0), (9000, GB, 0), (9000, 0, GB), (9000, 0, GB)], False, id="an object store"),
        pytest.param([(9000, GB, 0), (9001, 0, GB)], False, id="two services"),
        pytest.param([(6800 + number, 0, GB) for number in range(6)], False, id="reads from a storage cluster"),
    ],
)
def test_only_a_ring_counts(connections, is_proven):
    assert ("nccl-tcp-fallback-live" in check(job_with(*connections)).alarms) == is_proven
