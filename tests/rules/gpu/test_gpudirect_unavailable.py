import pytest

from tests.checking import check
from tests.rules.servers import amd_server


@pytest.mark.parametrize(
    ("module", "kernel", "env", "is_direct"),
    [
        ("Kernel Module", "6.8.0", {}, False),
        ("Open Kernel Module", "6.8.0", {}, True),
        ("Open Kernel Module", "5.4.0", {}, False),
        ("Open Kernel Module", "6.8.0", {"NCCL_DMABUF_ENABLE": "0"}, False),
        ("Open Kernel Module", "6.8.0", {"NCCL_NET_GDR_LEVEL": "0"}, False),
    ],
)
def test_gpudirect_without_peermem_needs_dmabuf(server, module, kernel, env, is_direct):
    server.kernel = kernel
    server.files |= {"/sys/module/nvidia_peermem": None, "/proc/driver/nvidia/version": f"NVRM version: {module} 570.1"}
    assert check(server, env=env).alarms == (set() if is_direct else {"gpudirect-unavailable"})


def test_rccl_reads_its_own_file_and_needs_amds_peer_memory():
    server = amd_server()
    server.nccl_conf = {"NCCL_IB_DISABLE": 1}
    assert check(server).alarms == {"gpudirect-unavailable"}
    server.files["/sys/kernel/mm/memory_peers/amdkfd/version"] = "1.0"
    assert (check(server).alarms, check(server).notes) == (set(), {"nccl-setting-invalid"})
