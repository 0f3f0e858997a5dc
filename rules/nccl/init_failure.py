from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.job_log.nccl_messages import FAILURES
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Scope, Unchecked, critical
from hostcheck.rules.views.nccl.logged import LoggedHost, LoggedJob, together

_MOST_QUOTED = 3


class _Failure(NamedTuple):
    what: str
    fix: str
    command: str | None = None
    scope: Scope = "job"


_EXPLANATIONS = {
    "forced-network": _Failure(
        "the network that NCCL_NET asks for is not available",
        "Find out why, in the job's environment on that host:",
        "hostcheck nccl",
    ),
    "no-interface": _Failure(
        "no IP interface is left for NCCL to start up over",
        "Set NCCL_SOCKET_IFNAME to an interface that the job can see. To list the choice, in the job's environment:",
        "hostcheck nccl",
    ),
    "mixed-transports": _Failure(
        "a rank on RDMA met one on TCP, so some hosts fell back and others did not",
        "Run this in the job's environment on each host, starting with those on TCP:",
        "hostcheck nccl",
    ),
    "mixed-link-layers": _Failure(
        "NCCL tried to connect an InfiniBand port to a RoCE port",
        "Name only the fabric's NICs in NCCL_IB_HCA. This prints the list, on that host:",
        "hostcheck nccl --suggest",
        "config",
    ),
    "queue-pair": _Failure(
        "a queue pair could not be connected, most often because of a wrong GID or a NIC that is not on the fabric",
        "Unset NCCL_IB_GID_INDEX on NCCL 2.21.5 or later, and check NCCL_IB_HCA. In the job's environment there:",
        "hostcheck nccl",
        "config",
    ),
    "locked-memory": _Failure(
        "the NIC could not pin memory, most often because the job's memlock limit is low",
        "Lift the limit: --ulimit memlock=-1 for Docker, LimitMEMLOCK=infinity for slurmd or containerd. "
        "To see what the job has, in its environment:",
        "hostcheck nccl",
        "config",
    ),
    "registration": _Failure(
        "the NIC refused a buffer, most often GPU memory that the peer-memory module or DMA-BUF could not map",
        "NCCL_NET_GDR_LEVEL=LOC works around it, at a cost in bandwidth. Check GPUDirect and the IOMMU on that host:",
        "hostcheck run",
        "node",
    ),
    "retries": _Failure(
        "a peer did not answer over RDMA (completion status 12): it died, or the fabric does not reach it",
        "Look for an earlier error on the peer. If there is none, try `hostcheck probe --peer`, and on both hosts:",
        "hostcheck run",
        "network",
    ),
    "completion": _Failure(
        "an RDMA transfer or device failed",
        "Status 5 only follows another error. Status 4 with GPUDirect points to ACS or the IOMMU. On that host:",
        "hostcheck run",
        "node",
    ),
    "mismatch": _Failure(
        "ranks disagree on the size of a message",
        "Make every rank call the same collectives with the same sizes, NCCL release and NCCL settings.",
    ),
    "shared-memory": _Failure(
        "NCCL could not set up shared memory",
        "Give the container a larger /dev/shm: --shm-size=1g for Docker, an emptyDir in memory for Kubernetes.",
    ),
    "duplicate-gpu": _Failure(
        "two ranks use the same GPU",
        "Select the GPU by local rank before the first collective, and start no more ranks than there are GPUs.",
    ),
    "gpu-call": _Failure(
        "a call to the GPU's runtime failed",
        "If it is out of memory, leave more for NCCL's buffers. Otherwise check the GPUs on that host:",
        "hostcheck run",
    ),
    "connect": _Failure(
        "a TCP connection to another rank failed: that rank died, or its address cannot be reached",
        "Look for an earlier error on the peer. If there is none, set NCCL_SOCKET_IFNAME to an interface on which "
        "all hosts reach each other, and check the firewall.",
    ),
    "error": _Failure(
        "NCCL returned an error to the application",
        "The first NCCL WARN line of the first rank to fail has the cause. NCCL_DEBUG=INFO prints it.",
    ),
}


@rule("nccl-init-failure", scope="job", commands=("nccl --log",))
def failed(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    """A job's log shows a fatal NCCL error, at start-up or later.

    The usual ones are explained: a forced network that is missing, no interface, hosts on different transports,
    mixed link layers, a wrong GID, low memlock, an unreachable peer, a small `/dev/shm`, two ranks on one GPU.

    Warnings that NCCL carries on after, such as a plugin that declines or a device that cannot be opened, are not
    flagged. A warning that is not known counts only when the error is seen to reach the application.
    """
    everyone = (*job.hosts, *job.strays)
    kinds = [kind for kind in FAILURES if any(host.first(kind) for host in everyone)]
    if "retries" in kinds and "completion" in kinds:
        kinds.remove("completion")  # the transfers that were queued behind it
    for kind in kinds or ["error"]:
        if hosts := [host for host in everyone if host.first(kind)]:
            failure = _EXPLANATIONS[kind]
            yield critical(
                together(hosts),
                failure.what,
                evidence=_evidence(kind, hosts, job),
                fix=failure.fix,
                commands=filter(None, [failure.command]),
                scope=failure.scope,
            )


def _evidence(kind: str, hosts: list[LoggedHost], job: LoggedJob) -> Iterator[object]:
    yield from sorted(filter(None, (host.first(kind) for host in hosts)))[:_MOST_QUOTED]
    if kind == "error":
        yield from sorted(filter(None, (host.first("warning") for host in (*job.hosts, *job.strays))))[:_MOST_QUOTED]
    if kind in ("queue-pair", "retries"):
        for host in hosts[:_MOST_QUOTED]:
            if "/IB" in (ports := " ".join(host.values("devices"))) and "/RoCE" in ports:
                yield f"it uses both InfiniBand and RoCE ports, which cannot reach each other: {host.first('devices')}"
    if kind == "forced-network":
        yield from filter(None, [hosts[0].first("no-verbs", "unopened", "plugin-declined", "no-device")])
