import json

import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import with_files, with_nccl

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


@pytest.mark.parametrize(
    ("root", "version", "result"),
    [
        ("198.18.0.11:4000", "2.27.7", "pass"),
        ("198.18.0.11:4000", "2.29.7", "fail"),
        ("198.18.0.11:4000", "2.30.3", "pass"),
        ("203.0.113.1:4000", "2.27.7", "fail"),
        ("[2001:db8::1]:4000", "2.27.7", "fail"),
        ("127.0.0.1:4000", "2.27.7", "fail"),
        ("gpu-02:4000", "2.27.7", "skipped"),
    ],
)
def test_the_roots_subnet_comes_before_the_interfaces_name(root, version, result):
    env = {"NCCL_COMM_ID": root, "NCCL_SOCKET_IFNAME": "eth9"}
    assert check_job_view(with_nccl(gpu_server(1), version), env=env).results[RULE] == result


def on_tcp_beside(name, address, **env):
    server = with_interfaces(("eno1", "192.0.2.10/24", True), (name, address, True))
    return check_job_view(server, env={"NCCL_IB_DISABLE": "1", **env})


@pytest.mark.parametrize(
    ("name", "address", "env", "result"),
    [
        ("pod-id-link0", "169.254.170.23/32", {}, "fail"),
        ("usb0", "169.254.3.1/24", {}, "fail"),
        ("docker0", "172.17.0.1/16", {"NCCL_SOCKET_IFNAME": "^lo"}, "fail"),
        ("docker0", "172.17.0.1/16", {}, "pass"),
        ("enp1s0", "169.254.35.62/16", {}, "pass"),
        ("pod-id-link0", "169.254.170.23/32", {"NCCL_SOCKET_IFNAME": "eno"}, "pass"),
        ("pod-id-link0", "169.254.170.23/32", {"NCCL_COMM_ID": "192.0.2.11:4000"}, "pass"),
        ("pod-id-link0", "169.254.170.23/32", {"NCCL_IB_DISABLE": "0"}, "pass"),
    ],
)
def test_tcp_must_take_no_interface_whose_address_every_host_has(name, address, env, result):
    assert on_tcp_beside(name, address, **env).results[RULE] == result


def test_the_messages():
    alone = with_interfaces(("lo", "127.0.0.1/8", True))
    assert_messages(
        RULE,
        no_such_interface=check(gpu_server(1), env={"NCCL_SOCKET_IFNAME": "eth9"}),
        loopback_comes_first=check(gpu_server(1), env={"NCCL_SOCKET_IFNAME": "^docker"}),
        a_job_without_a_network=check_job_view(alone),
        a_host_without_a_network=check(alone),
        a_root_in_no_subnet=check(gpu_server(1), env={"NCCL_COMM_ID": "203.0.113.1:4000"}),
        the_inverted_subnet_test=check(with_nccl(gpu_server(1), "2.29.7"), env={"NCCL_COMM_ID": "192.0.2.11:4000"}),
        a_shared_address=on_tcp_beside("pod-id-link0", "169.254.170.23/32"),
    )
