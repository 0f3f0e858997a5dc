import json
import tarfile

import pytest

from tests.builder import gpu_server
from tests.job_hosts import put_in_pod


def masked(hostcheck, tmp_path, server):
    """All of the masked snapshot as one text, and its report."""
    archive = tmp_path / "masked.tar"
    assert "masking changed" not in hostcheck("snapshot", archive, "--mask", "--from", server.write(tmp_path / "a")).err
    with tarfile.open(archive) as tar:
        text = "".join(each.name + str(each.isfile() and tar.extractfile(each).read()) for each in tar)
    return text, json.loads(hostcheck("run", "--from", archive, "--format", "json").out)


@pytest.mark.parametrize(
    "variables",
    [
        {"MASTER_ADDR": "zebra-[01-04,09]", "NCCL_PEERS": "okapi.zoo.example:29500,tapir7"},
        {"PMIX_NAMESPACE": "prterun-zebra-login-4242@1", "NCCL_STORE_URL": "tcp://okapi:2379/run"},
        {"MASTER_ADDR": "zebra01", "NCCL_SITE": "zebra02,zebra[03-09]", "NCCL_DEBUG_FILE": "/log/zebra03/nccl"},
    ],
)
def test_hosts_in_a_launchers_variables_are_masked(hostcheck, tmp_path, variables):
    server = gpu_server(2)
    server.add_job(env=variables | {"NCCL_IB_HCA": "mlx5_0,mlx5_1", "NCCL_IB_ADDR_FAMILY": "AF_INET"})
    text, _ = masked(hostcheck, tmp_path, server)
    assert not [name for name in ("zebra", "okapi", "tapir", "zoo") if name in text]
    assert "NCCL_IB_HCA=mlx5_0,mlx5_1" in text and "=AF_INET" in text


def test_a_pod_keeps_its_finding_and_loses_its_name(hostcheck, tmp_path):
    server = gpu_server(2)
    server.add_job(uses_rdma=False, env={"NCCL_DEBUG_FILE": "/logs/zebra-0.log"})
    text, report = masked(hostcheck, tmp_path, put_in_pod(server, 5000, 5100, name="okapi_zebra-0"))
    assert "okapi" not in text and "zebra" not in text
    assert [(job["id"][:9], job["transport"]) for job in report["jobs"]] == [("pod:name-", "socket")]


def test_kubernetes_is_no_users_name(hostcheck, tmp_path):
    """GKE's driver is in /home/kubernetes, and a pod is known by its token's folder."""
    server = gpu_server(2)
    server.files["/var/run/secrets/kubernetes.io/serviceaccount/namespace"] = "ml"
    text, report = masked(hostcheck, tmp_path, server)
    assert "run/secrets/kubernetes.io" in text and report["coverage"] == "partial"
