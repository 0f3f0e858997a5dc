"""Transfer libraries on hosts where one detail decides."""

import pytest

from hostcheck.collectors.libraries import UCX
from hostcheck.rules.views.transports.lists import admits, allowed_transports
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.job_hosts import GB, SS, put_in_pod
from tests.rules.results import severity
from tests.rules.servers import changed, with_files
from tests.software_hosts import broadcom_server
from tests.transfer_hosts import DEEPEP, MOONCAKE, NIXL, TWO_HOSTS, in_a_rack, serving

TCP, IBGDA, NVLINK = "transfer-tcp-fallback", "gpu-initiated-rdma-unavailable", "nvlink-domain-unavailable"
OPTION = {"/proc/driver/nvidia/params": 'RegistryDwords: "PeerMappingOverride=1;"\n'}


def without_nics():
    server = gpu_server(1)
    server.remove(server.nics[0])
    return server


def ports_down():
    server = gpu_server(1)
    changed(server.nics[0], state="DOWN")
    return server


def experts(server=None, **env):
    return with_files(serving(DEEPEP, TWO_HOSTS | env, server=server), OPTION)


CASES = {
    "no nic": (lambda: serving(NIXL, received=2 * GB, server=without_nics()), TCP, None),
    "an interface and nothing sent": (lambda: serving(NIXL, {"UCX_NET_DEVICES": "eno1"}), TCP, None),
    "an interface and no path between gpus": (
        lambda: serving(NIXL, {"UCX_NET_DEVICES": "eno1", "UCX_TLS": "rc,tcp,cuda_copy"}),
        TCP,
        "warning",
    ),
    "an interface and unseen connections": (
        lambda: with_files(serving(NIXL, {"UCX_NET_DEVICES": "eno1"}), {SS: None}),
        TCP,
        "info",
    ),
    "a wrong name and unseen connections": (
        lambda: with_files(serving(NIXL, {"UCX_NET_DEVICES": "mlx5"}), {SS: None}),
        TCP,
        "warning",
    ),
    "another vendor's transport": (
        lambda: serving(NIXL, {"UCX_TLS": "dc_x,tcp,cuda"}, server=broadcom_server()),
        TCP,
        "warning",
    ),
    "a rack without a path between gpus": (
        lambda: in_a_rack(serving(NIXL, {"UCX_TLS": "tcp,cuda_copy"})),
        TCP,
        "warning",
    ),
    "a rack with rdma switched off": (lambda: in_a_rack(serving(MOONCAKE, {"MC_FORCE_TCP": 1})), TCP, "warning"),
    "tcp with no cause": (lambda: serving(MOONCAKE, received=2 * GB, port=15484), TCP, "critical"),
    "experts on broadcom": (lambda: experts(broadcom_server()), IBGDA, "critical"),
    "experts with every port down": (lambda: experts(ports_down()), IBGDA, "critical"),
    "experts that exclude a prefix": (lambda: experts(NVSHMEM_HCA_PREFIX="^ibp"), IBGDA, None),
    "experts on renamed nics": (lambda: experts(gpu_server(1, name="ibp6s0")), IBGDA, "warning"),
    "experts in a rack": (lambda: in_a_rack(experts(NVSHMEM_HCA_PREFIX="ibp")), IBGDA, "info"),
    "a pod without imex": (
        lambda: put_in_pod(in_a_rack(serving([], TWO_HOSTS), has_daemon=False), 4000),
        NVLINK,
        "critical",
    ),
    "one host without imex": (
        lambda: in_a_rack(serving([], TWO_HOSTS | {"WORLD_SIZE": 1}), has_channel=False),
        NVLINK,
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_severity(case):
    server, rule, expected = CASES[case]
    assert severity(check(server()), rule) == expected


def test_a_command_does_not_advise_itself():
    server = serving(MOONCAKE, received=2 * GB, port=15484)
    assert check(server).finding(TCP).commands == ("hostcheck nccl --pid 4000",)
    assert check_job_view(server, pid=4000).finding(TCP).commands == ()


@pytest.mark.parametrize(
    ("text", "name", "is_taken"),
    [
        (None, "mlx5_1", True),
        ("mlx5_1:", "mlx5_1", True),
        ("mlx5_[1-3]", "mlx5_1", True),
        ("mlx5_[1-3]", "mlx5_3", True),
        ("mlx5_[1-3]", "mlx5_4", False),
        ("mlx5_[1-3]", "mlx5_bond_1", False),
        ("mlx5_[1-3]", "2", False),
    ],
)
def test_a_range_of_devices_includes_its_ends(text, name, is_taken):
    assert admits(text, name, 1) is is_taken


@pytest.mark.parametrize(
    ("text", "has_gpu_memory", "joins_gpus"),
    [("rc", False, False), ("rc,cuda_copy", True, False), ("cuda", True, True)],
)
def test_what_a_list_leaves_for_gpus(text, has_gpu_memory, joins_gpus):
    assert allowed_transports(UCX.transports, text)[2:] == (has_gpu_memory, joins_gpus)
