from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.job_log.log import FAILURES, Log
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import HOST, Finding, Named, Scope, Unchecked, critical
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together

_MOST_QUOTED = 3
LEAST_SHARE_FOR_A_PEER = 2 / 3  # of the hosts whose errors name any peer
# Failures that only follow from another: transfers that were queued behind it, or the far end's view of it.
_FOLLOWS = {"completion": ("retries", "unresponsive", "length", "fatal-event"), "fatal-event": ("length",)}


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
    "unresponsive": _Failure(
        "a peer did not answer over EFA: it died, or the network does not let its traffic through",
        "Look for an earlier error on the peer. If there is none, put all instances in one subnet, and in a security "
        "group that allows all traffic from and to itself.",
        scope="network",
    ),
    "length": _Failure(
        "an RDMA message had another length than its receiver expected (status 1), most often because MTUs differ",
        "Give every rail the same MTU on all hosts, and run one NCCL release with the same settings. On both hosts:",
        "hostcheck run",
        "config",
    ),
    "fatal-event": _Failure(
        "the NIC reported a fatal event, and a queue pair or the whole device stopped",
        "Look for an earlier error on a peer, and for the NIC's messages in the kernel log. On that host:",
        "hostcheck run",
        "node",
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
def failed(job: LoggedJob, log: Log) -> Iterator[Finding | Unchecked]:
    """A job's log shows a fatal NCCL error, at start-up or later.

    The usual ones are explained: a forced network that is missing, no interface, hosts on different transports,
    mixed link layers, a wrong GID, low memlock, an unreachable peer, a small `/dev/shm`, two ranks on one GPU.

    Warnings that NCCL carries on after, such as a plugin that declines or a device that cannot be opened, are not
    flagged. A warning that is not known counts only when the error is seen to reach the application. So does a CUDA
    warning that NCCL can do without. Where most hosts' errors point at one peer, the finding names that peer.
    """
    yield from (Unchecked((), file, why) for file, why in log.unread.items())
    everyone = (*job.hosts, *job.strays)
    seen = [kind for kind in FAILURES if any(host.first(kind) for host in everyone)]
    kinds = [kind for kind in seen if not any(cause in seen for cause in _FOLLOWS.get(kind, ()))]
    for kind in kinds or ["error"]:
        if hosts := [host for host in everyone if host.first(kind)]:
            yield _of_one_peer(kind, job) or _of_hosts(kind, hosts, job, log)
        elif not _may_close_by_right(log) and (finding := _of_one_peer("closed", job)):
            yield finding._replace(severity="warning")  # no line shows that the job failed


def _may_close_by_right(log: Log) -> bool:
    """The first host to finish, or to give up waiting, closes its connections."""
    return any(run.is_finished for run in log.runs) or any(each.has_hung for each in log.attempts.values())


def _of_hosts(kind: str, hosts: list[LoggedHost], job: LoggedJob, log: Log) -> Finding:
    subject, failure, evidence = together(hosts), _EXPLANATIONS[kind], list(_evidence(kind, hosts, job))
    if kind == "error" and any(host.first("gpu-refusal") for host in hosts):
        failure = _EXPLANATIONS["gpu-call"]
    if kind == "error" and (stopped := [run for run in log.runs if run.failure]):
        shared = set(stopped[0].gpus).intersection(*(run.gpus for run in stopped))
        evidence.append(f"{len(stopped)} of {len(log.runs)} runs of nccl-tests stopped")
        if len(shared) == 1 and len({frozenset(run.gpus) for run in stopped}) > 2:
            subject = Named(min(shared), tuple(shared))
            evidence.append(f"{subject} is the only host in all of those")
        elif not subject.ids:
            subject = HOST
    commands = filter(None, [failure.command])
    return critical(subject, failure.what, evidence=evidence, fix=failure.fix, commands=commands, scope=failure.scope)


def _of_one_peer(kind: str, job: LoggedJob) -> Finding | None:
    """The hosts that report the error only met it. NCCL gives a peer by its start-up address, or by name."""
    kind = "closed" if kind == "error" else kind
    names = {address: host.name for host in job.hosts if host.is_named for address in host.values("address")}
    names |= {host.name: host.name for host in job.hosts if host.is_named}
    reporters: dict[str, dict[str, object]] = {}  # by peer, each host's line
    for host in job.hosts:
        for note, line in host.lines.items():
            if note.kind == kind and note.value:
                peer = names.get(note.value) or names.get(note.value.partition(".")[0], note.value)
                if peer != host.name:
                    reporters.setdefault(peer, {}).setdefault(host.name, line)
    ranked = Counter({peer: len(hosts) for peer, hosts in reporters.items()}).most_common(2)
    if not ranked or ranked[0][1] < 2 or (len(ranked) > 1 and ranked[0][1] == ranked[1][1]):
        return None
    peer, count = ranked[0]
    if count < LEAST_SHARE_FOR_A_PEER * len(set().union(*reporters.values()) - {peer}):
        return None
    failure = _EXPLANATIONS.get(kind)
    why = failure.what if failure and kind in ("length", "completion") else "it died, or cannot be reached"
    return critical(
        Named(peer, (peer,)),
        f"the errors of {count} other hosts point at this peer: {why}",
        evidence=[f"reported by {fold(reporters[peer])}", *list(reporters[peer].values())[:_MOST_QUOTED]],
        fix="Look for an earlier error in its log. Else check its ports, MTU, routes and firewall. There:",
        commands=["hostcheck run"],
        scope=failure.scope if failure else None,
    )


def _evidence(kind: str, hosts: list[LoggedHost], job: LoggedJob) -> Iterator[object]:
    yield from sorted(filter(None, (host.first(kind) for host in hosts)))[:_MOST_QUOTED]
    if kind == "error":
        everyone = (*job.hosts, *job.strays)
        yield from sorted(filter(None, (host.first("gpu-refusal", "warning", "closed") for host in everyone)))[
            :_MOST_QUOTED
        ]
    if kind in ("queue-pair", "retries"):
        for host in hosts[:_MOST_QUOTED]:
            if "/IB" in (ports := " ".join(host.values("devices"))) and "/RoCE" in ports:
                yield f"it uses both InfiniBand and RoCE ports, which cannot reach each other: {host.first('devices')}"
    if kind == "forced-network":
        yield from filter(None, [hosts[0].first("no-verbs", "unopened", "plugin-declined", "no-device")])
