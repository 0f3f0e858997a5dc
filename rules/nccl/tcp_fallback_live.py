from collections.abc import Iterator

from hostcheck.collectors.drivers import driver_of
from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Verdict, critical
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.devices import Devices
from hostcheck.rules.views.jobs import Job
from hostcheck.rules.views.roles import Roles


@rule("nccl-tcp-fallback-live", scope="job", commands=("run", "nccl"))
def fell_back(job: Job, host: Host, devices: Devices, roles: Roles, policy: Policy) -> Iterator[Verdict]:
    """A job that spans hosts is not using RDMA: its ranks hold no queue pair, or its log says so.

    It runs many times slower, with no error. Open verbs devices and TCP sockets prove nothing either way.

    No alarm is raised on a single-node job, on one that is still starting or has no connection to another host,
    or where queue pairs cannot be seen: EFA, an unknown plugin, another RDMA namespace, multi-node NVLink.
    """
    require(devices.all_nics_seen)
    if job.spans_hosts is False or not roles.fabric:
        raise NotApplicable
    queue_pairs = host.processes.queue_pairs
    if any(pair.thread in job.threads for pair in queue_pairs.value):
        return
    if not any(rank.activity.has_remote_peer.get(True) for rank in job.ranks):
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
