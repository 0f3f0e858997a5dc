import pytest

from hostcheck.rules.views.fabric.suggestion import suggest
from tests.checking import check, check_job_view


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"NCCL_IB_DISABLE": 1, "NCCL_NET": "Socket", "NCCL_IB_HCA": "rail0", "NCCL_SOCKET_IFNAME": "lo"},
        {"NCCL_IB_GID_INDEX": 1, "NCCL_IB_TC": 160, "NCCL_NET_GDR_LEVEL": "LOC", "NCCL_IB_ADDR_FAMILY": "AF_INET6"},
    ],
)
def test_suggested_settings_give_no_finding(server, wrong):
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    server.nccl_conf = wrong
    settings = {each.name: each.value for each in suggest(check_job_view(server).report.views)}
    assert check_job_view(server, env=settings).findings == check(server, env=settings).findings == ()
