from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job_log.log import Line
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.nccl.jobs import Job
from hostcheck.rules.views.nccl.logged import LINKS, NEEDS_INFO, LoggedHost, LoggedJob, together, transport_of
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles

_CAUSES = {
    "no-verbs": "Install libibverbs and its providers (rdma-core) in the job's image.",
    "unopened": "Give the job access to /dev/infiniband, and a provider library that fits the kernel's driver.",
    "plugin-declined": "Give the job the EFA devices and a Libfabric built for them; `fi_info -p efa` must list them.",
    "no-device": "Give the job /dev/infiniband and the NIC's provider library, and check that the ports are up.",
}


@rule("nccl-tcp-fallback-live", scope="job", commands=("run", "nccl"))
def fell_back(job: Job, host: Host, devices: Devices, roles: Roles, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A job that spans hosts is not using RDMA: its ranks hold no queue pair, or its log says so.

    It runs many times slower, with no error. Open verbs devices and TCP sockets prove nothing either way.

    No alarm is raised on a single-node job, on one that is still starting or has no connection to another host,
    or where queue pairs cannot be seen: EFA, an unknown plugin, another RDMA namespace, multi-node NVLink.
    A launcher such as torchrun is no rank, and a connection to a port below 1024 is none between ranks.
    In a log it is only a warning where several hosts chose TCP, but no line shows that they talk to each other.
    """
    require(devices.all_nics_seen)
    if job.spans_hosts is False or not roles.fabric:
        raise NotApplicable
    queue_pairs = host.processes.queue_pairs
    if any(pair.thread in job.threads for pair in queue_pairs.value):
        return
    if not any(rank.activity.has_remote_peer.assuming(True) for rank in job.ranks):
        raise NotApplicable
    age = host.clock.uptime.value - max(rank.activity.started.value for rank in job.ranks)
    if doubt := _doubt(job, host, devices, roles, age < policy.thresholds.job_startup_seconds):
        raise Unseen(str(job), doubt)
    yield critical(
        job,
        "it spans hosts, but holds no RDMA queue pair, so its traffic goes over TCP",
        evidence=[f"{queue_pairs.origin}: none belongs to its {len(job.ranks)} ranks here, after {age / 60:.0f} min"],
        fix="Find the cause, and restart the job. With NCCL_NET=IB, such a fallback becomes an error.",
        commands=[f"hostcheck nccl --pid {job.ranks[0].pid}"],
    )


def _doubt(job: Job, host: Host, devices: Devices, roles: Roles, is_young: bool) -> str | None:
    environments = [rank.environment for rank in job.ranks]
    require(*(rank.activity.threads for rank in job.ranks))
    reasons = {
        "whether it spans hosts is not known": job.spans_hosts is None,
        "the job may still be starting": is_young,
        "some queue pairs have no visible owner": any(pair.thread is None for pair in host.processes.queue_pairs.value),
        "it may span hosts by NVLink": devices.on_grace
        or any("imex" in node for rank in job.ranks for node in rank.activity.devices),
        "its queue pairs may be in another namespace": not host.processes.shares_rdma_across_namespaces
        and any(each.has_own_network for each in environments),
        "its network's queue pairs cannot be seen": any(
            each.plugin.known and each.plugin.value.kind is None for each in environments
        )
        or any(nic.rdma and driver_of(nic.rdma.driver).has_hidden_queue_pairs for nic in roles.fabric),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


@fell_back.also("nccl --log")
def logged(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    groups: dict[str, list[tuple[LoggedHost, Line | None]]] = {}
    is_one_of_several = sum(host.is_named for host in job.hosts) > 1
    for host in job.hosts:
        if host.spans_hosts is False or host.transport == "rdma":
            continue
        ranks = max(map(int, host.values("ranks")), default=None)
        seems_to_span = is_one_of_several and (ranks is None or ranks > host.processes)
        if host.transport and (host.spans_hosts or seems_to_span):
            fix, line = _cause(host)
            groups.setdefault(fix, []).append((host, line))
        elif host.transport:
            yield Unchecked(together([host]).ids, host.name, "the log does not show whether the job spans hosts")
        else:
            why = "its network plugin is not one that hostcheck knows" if host.networks else NEEDS_INFO
            yield Unchecked(together([host]).ids, host.name, why)
    on_rdma = [host for host in job.hosts if host.transport == "rdma"]
    for fix, members in groups.items():
        host, cause = max(members, key=lambda member: bool(member[0].spans_hosts))
        is_sure = host.spans_hosts
        yield (critical if is_sure else warning)(
            together([host for host, _ in members]),
            "traffic between hosts went over TCP, not RDMA"
            if is_sure
            else "NCCL chose TCP, not RDMA, in what seems to be one job on several hosts",
            evidence=filter(None, [cause, _tcp_line(host), on_rdma and f"{together(on_rdma)} chose RDMA"]),
            fix=f"{fix} With NCCL_NET=IB, such a fallback becomes an error. To check, in the job's environment there:"
            if not host.first("provider", "plugin-declined")
            else f"{fix} To check, in the job's environment there:",
            commands=["hostcheck nccl"],
        )


def _tcp_line(host: LoggedHost) -> Line | None:
    for kinds in (LINKS, ("network",)):
        for note, line in host.lines.items():
            if note.kind in kinds and transport_of(note.value) == "socket":
                return line
    return host.first("provider", "sockets")


def _cause(host: LoggedHost) -> tuple[str, Line | None]:
    """The fix, and the line that calls for it."""
    if (disabled := host.setting("NCCL_IB_DISABLE")) and disabled[0] != "0":
        return "Unset NCCL_IB_DISABLE.", disabled[1]
    if (forced := host.setting("NCCL_NET")) and forced[0].lower() == "socket":
        return "Unset NCCL_NET.", forced[1]
    kind = next((kind for kind in _CAUSES if host.first(kind)), None)
    if kind == "no-device" and (listed := host.setting("NCCL_IB_HCA")):
        return f"Check that NCCL_IB_HCA names this host's NICs. {_CAUSES[kind]}", listed[1]
    if kind is None and host.first("provider"):
        return _CAUSES["plugin-declined"], None
    return (_CAUSES[kind], host.first(kind)) if kind else ("The log does not show why.", None)
