"""`nccl --suggest` gives a GID index that every NCCL in use on the host can take."""

import json

import pytest

from tests.builder import gpu_server
from tests.job_hosts import add_rank
from tests.rules.servers import with_nccl


def with_job_of(server, version):
    library = f"/opt/libnccl.so.{version}"
    add_rank(server, 5000, {"RANK": 0, "WORLD_SIZE": 2}, maps=[library])
    server.files[library] = ""


@pytest.mark.parametrize(
    ("pinned", "job", "suggested"),
    [(3, None, "3"), (1, None, "-1"), (1, "2.20.5", "3"), (None, "2.20.5", "3"), (None, "2.27.7", None)],
)
def test_the_index_suits_the_jobs_too(hostcheck, tmp_path, pinned, job, suggested):
    server = with_nccl(gpu_server(1), "2.27.7")
    if pinned:
        server.nccl_conf["NCCL_IB_GID_INDEX"] = pinned
    if job:
        with_job_of(server, job)
    ran = hostcheck("nccl", "--suggest", "--format", "json", "--from", server.write(tmp_path))
    assert json.loads(ran.out).get("NCCL_IB_GID_INDEX") == suggested
