"""NIXL's and Mooncake's own wheels fall back to TCP between two network namespaces, and are caught. Needs root.

Each host shows the /sys of a built server with RDMA NICs, and has no /dev/infiniband, as in a container.
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.builder import gpu_server
from tests.nccl.hosts import Cluster, alarms

RULE = "transfer-tcp-fallback"
WHEELS = ("nixl-cu12==1.5.2", "mooncake-transfer-engine==0.3.13.post1", "nvidia-cuda-runtime-cu12==12.9.79", "numpy")
MOVED = 80 * (16 << 20)
CUDA_ERROR_NO_DEVICE = 100


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Return the folder of the wheels. Its `lib` has what Mooncake links, with a GPU driver that finds no GPU."""
    folder = tmp_path_factory.mktemp("wheels")
    options = ["--quiet", "--no-deps", "--no-compile", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *WHEELS], check=True)
    (folder / "lib").mkdir()
    (folder / "lib/libcudart.so.12").symlink_to(folder / "nvidia/cuda_runtime/lib/libcudart.so.12")
    (folder / "lib/libmlx5.so.1").symlink_to(next(folder.glob("nixl_cu12.libs/libmlx5-*")))
    needed = subprocess.check_output(["nm", "-Du", *folder.glob("mooncake/*.so")], text=True)
    calls = sorted(set(re.findall(r" (cu[A-Z]\w+)", needed)))
    driver = "".join(f"int {name}(void) {{ return {CUDA_ERROR_NO_DEVICE}; }}\n" for name in calls)
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", folder / "lib/libcuda.so.1"], input=driver.encode(), check=True)
    return folder


@pytest.fixture
def cluster(tmp_path, wheels):
    cluster = Cluster(tmp_path, f"{wheels}/lib:{wheels}/nixl_cu12.libs")
    server = gpu_server(1, link_layer="InfiniBand", address=None)
    server.files |= {"/dev/infiniband": None, "/dev/nvidiactl": ""}
    # UCX looks for its TCP interfaces in sysfs.
    server.files["/sys/devices/virtual/net/eno1/type"] = "1\n"
    server.links["/sys/class/net/eno1"] = "../../devices/virtual/net/eno1"
    cluster.add(server, has_verbs=False)
    yield cluster
    cluster.close()


@pytest.mark.parametrize(("library", "name"), [("nixl", "NIXL"), ("mooncake", "Mooncake")])
def test_a_transfer_on_tcp_is_caught_at_both_ends_and_in_the_log(cluster, wheels, library, name):
    log, peers = cluster.folder / "server.log", []
    variables = {"PYTHONPATH": wheels, "UCX_PROTO_INFO": "y", "SLURM_JOB_ID": 4711}
    if library == "nixl":
        variables["LD_LIBRARY_PATH"] = None  # It needs no GPU driver.
    with log.open("w") as output:
        for host, role in zip(cluster.hosts, ("own", "read"), strict=True):
            program = [sys.executable, "-S", Path(__file__).with_name("transfer_peer.py")]
            command = host.command(*program, library, role, host.address, cluster.folder, **variables)
            peers.append(subprocess.Popen(command, stdout=output, stderr=output))
    cluster.jobs.append(SimpleNamespace(processes=peers))
    deadline = time.monotonic() + 90
    while "done\n" not in log.read_text():
        assert time.monotonic() < deadline and all(peer.poll() is None for peer in peers), log.read_text()
        time.sleep(0.2)

    for host in cluster.hosts:
        report = host.hostcheck("run")
        (job,) = report["jobs"]
        (own,) = job["libraries"]
        assert (own["library"], own["transport"], job["transport"]) == (library, "socket", "socket")
        assert MOVED <= own["tcp_bytes"] < MOVED * 1.01
        finding = alarms(report)[RULE]
        assert finding["severity"] == "critical" and name in finding["summary"] and "/dev/infiniband" in finding["fix"]
        assert "nccl-tcp-fallback-live" not in alarms(report)
    (followed,) = host.hostcheck("nccl", "--pid", job["pids"][0])["libraries"]
    assert (followed["library"], followed["transport"]) == (library, "socket")
    (row,) = cluster.hostcheck("job", "--hosts", "gpu-01,gpu-02", "--sample", "2")["libraries"]
    assert (row["library"], row["transport"], row["hosts"]) == (library, "socket", ["gpu-01", "gpu-02"])
    assert RULE in alarms(cluster.hostcheck("nccl", "--log", log)), log.read_text()
