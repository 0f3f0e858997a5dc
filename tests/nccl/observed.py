"""What the real NCCL chose, read from its log without hostcheck's own log reader."""

import re
from typing import NamedTuple

from tests.nccl.hosts import CONNECT_ONLY
from tests.nccl.servers import has_nvlink


class Observed(NamedTuple):
    transport: str
    devices: set[str]
    bootstrap: str
    ring_nics: set[str]
    gpudirect: bool  # on every connection of every ring


def observe(cluster, server):
    """Connect a job on two copies of the server. Return the first host, the job, and NCCL's choices on that host."""
    host, _ = cluster.add(server, nvlinks=18 if has_nvlink(server) else 0)
    variables = CONNECT_ONLY | {"NCCL_DEBUG_SUBSYS": "INIT,ENV,NET,BOOTSTRAP"}
    job = cluster.start("--count", "1", "--mib", "0.01", variables=variables)
    assert job.reaches("done"), job.log()
    return host, job, _choices(job.log(*range(len(server.gpus))))


def _choices(log):
    is_rdma = "Using network IB" in log
    listed = re.search(r"NET/IB : Using (.*)", log)
    names = dict(re.findall(r"\[(\d+)\](\w+):\d/", listed[1])) if is_rdma else {}
    links = re.findall(r"via NET/IB/(\d+)(?:\(\d+\))?(/GDRDMA)?", log)
    return Observed(
        transport="rdma" if is_rdma else "socket",
        devices=set(names.values()),
        bootstrap=re.search(r"Bootstrap ?: Using (\w+)", log)[1],
        ring_nics={names[number] for number, _ in links},
        gpudirect=is_rdma and all(direct for _, direct in links),
    )
