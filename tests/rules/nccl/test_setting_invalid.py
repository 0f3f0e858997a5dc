import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import OFI, amd_server, changed, with_files, with_job, with_plugin, with_process

RULE = "nccl-setting-invalid"


@pytest.mark.parametrize(
    "lines",
    [
        "NCCL_P2P_DISABLE=true",
        'NCCL_IB_TIMEOUT="22"',
        "NCCL_IB_TIMEOUT=022",
        "export NCCL_IB_TIMEOUT=22",
        " NCCL_IB_TIMEOUT=22",
        "NCCL_IB_TIMEOUT = 22",
        "\ufeffNCCL_IB_TIMEOUT=22",
        "NCCL_IB_TIMEOUT=22\nNCCL_IB_TIMEOUT=18",
        "NCCL_NET_GDR_LEVEL=NODE",
        "NCCL_IB_HCA=mlx5_0, mlx5_1",
        "NCCL_SOCKET_IFNAME=eno1 # management",
        "NCCL_NET=InfiniBand",
        "NCCL_SOCKET_IFNAMES=eno1",
        "NCCL_IB_HAC=mlx5_0",
        "RCCL_IB_GID_INDEX=3",
        "NCCL_TOPO_FILE=/missing.xml",
    ],
)
def test_lines_that_nccl_misreads(server, lines):
    server.files["/etc/nccl.conf"] = lines
    assert "nccl-setting-invalid" in check(server).alarms


@pytest.mark.parametrize(
    "lines",
    ["NCCL_IB_TIMEOUT=22 # long", "NCCL_IB_TC=0x6a", "NCCL_IB_DISABLE=false", "# export NCCL_X=1", "NCCL_NET=IB\r\n"],
)
def test_lines_that_nccl_reads_as_meant(server, lines):
    server.files["/etc/nccl.conf"] = f"NCCL_IBEXT_DISABLE=1\nNCCL_IB_GDR_LEVEL=PXB\nNCCL_IB_ECE_ENABLE=1\n{lines}"
    assert not check(server).alarms


def reading(*lines):
    return check(with_files(gpu_server(1), {"/etc/nccl.conf": "\n".join(lines)}))


@pytest.mark.parametrize(
    "lines",
    [
        "NCCL_IB_TC=255\nNCCL_IB_FIFO_TC=255\nNCCL_IB_SL=15",
        "NCCL_P2P_DISABLE=off\nNCCL_SHM_DISABLE=no\nNCCL_IB_DISABLE=",
        "NCCL_IB_TIMEOUT=22\nNCCL_IB_TIMEOUT=22",
        "export NCCL_IB_TIMEOUT=22\nNCCL_IB_TIMEOUT=22",
        "NCCL_IB_HAC=mlx5_0\nNCCL_IB_HCA=mlx5_0",
        "NCCL_IB_ADDR_FAMILY=AF_INET\nNCCL_IB_ADDR_RANGE=198.18.0.0/16\nNCCL_NET=socket",
        "NCCL_NET_GDR_LEVEL=\nNCCL_IB_ADDR_RANGE=\nNCCL_TOPO_FILE=\nNCCL_SOCKET_FAMILY=",
        "NCCL_ALGO=Ring, Tree\nNCCL_DEBUG='INFO'",
    ],
)
def test_the_healthy_twins_of_misread_lines_pass(lines):
    assert reading(lines).results[RULE] == "pass"


def test_the_environment_may_override_a_file():
    assert check(gpu_server(1), env={"NCCL_IB_TC": "104"}).results[RULE] == "pass"


def test_a_plugin_may_bring_a_network_of_any_name():
    server = gpu_server(1)
    assert RULE not in check(server, env=with_plugin(server, OFI) | {"NCCL_NET": "Libfabric"}).alarms


def test_the_messages():
    assert_messages(
        RULE,
        numbers=reading(
            "NCCL_P2P_DISABLE=true", "NCCL_CROSS_NIC='2'", 'NCCL_IB_TC="0x6a"', "NCCL_IB_SL=16", "NCCL_IB_FIFO_TC=256"
        ),
        shell_habits=reading(
            "export NCCL_IB_TC=106", "NCCL_SOCKET_IFNAME=eno1 # management", "NCCL_IB_SL=1", "NCCL_IB_SL=2"
        ),
        a_misspelt_name=reading("NCCL_SOCKET_IFNAMES=eno1"),
        texts=reading(
            "NCCL_IB_HCA=mlx5_*", "NCCL_NET_GDR_LEVEL=NODE", "NCCL_IB_ADDR_FAMILY=ipv4", "NCCL_IB_ADDR_RANGE=198.18.0.0"
        ),
        what_is_not_there=reading("NCCL_NET=InfiniBand", "NCCL_TOPO_FILE=/missing.xml"),
        in_a_job=check(with_job(gpu_server(1), env={"NCCL_P2P_DISABLE": "yes"})),
        on_amd=check(changed(amd_server(), nccl_conf={"NCCL_IB_DISABLE": 1})),
    )


def test_an_option_may_override_the_environment():
    server = with_process(gpu_server(1), "self", env={"NCCL_IB_TIMEOUT": "18"})
    assert check_job_view(server, env={"NCCL_IB_TIMEOUT": "22"}).results[RULE] == "pass"
