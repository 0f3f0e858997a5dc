import pytest

from tests.checking import check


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
