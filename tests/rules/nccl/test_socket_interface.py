import json

import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import with_files

RULE = "nccl-socket-interface"


@pytest.mark.parametrize(("value", "severity"), [("eth9", "critical"), ("^docker", "warning")])
def test_the_bootstrap_interface_must_reach_other_hosts(server, value, severity):
    assert check(server, env={"NCCL_SOCKET_IFNAME": value}).finding("nccl-socket-interface").severity == severity


def with_interfaces(*interfaces):
    listed = [{"name": name, "addresses": [address], "running": running} for name, address, running in interfaces]
    return with_files(gpu_server(1), {"/queries/addresses.json": json.dumps(listed)})


@pytest.mark.parametrize(
    ("interface", "result"),
    [
        (("eno1", "192.0.2.10/24", True), "pass"),
        (("eno1", "192.0.2.10/24", False), "fail"),
        (("eno1", "fe80::1/64", True), "fail"),
        (("docker0", "192.0.2.10/24", True), "fail"),
        (("lo", "192.0.2.10/32", True), "fail"),
    ],
)
def test_an_interface_must_run_and_lead_out_of_the_host(interface, result):
    assert check_job_view(with_interfaces(interface)).results[RULE] == result


def test_the_messages():
    alone = with_interfaces(("lo", "127.0.0.1/8", True))
    assert_messages(
        RULE,
        no_such_interface=check(gpu_server(1), env={"NCCL_SOCKET_IFNAME": "eth9"}),
        loopback_comes_first=check(gpu_server(1), env={"NCCL_SOCKET_IFNAME": "^docker"}),
        a_job_without_a_network=check_job_view(alone),
        a_host_without_a_network=check(alone),
    )
