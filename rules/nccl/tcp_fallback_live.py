from collections import Counter
from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.sockets import Connection
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import LOCAL_REASON, Finding, Ref, Unchecked, critical, shell
from hostcheck.rules.units import byte_size
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.nccl.setups import setups_of
from hostcheck.rules.views.nccl.transport import TransportChoice
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.traffic.routes import Traffic

_MAX_NAMED = 16


@rule("nccl-tcp-fallback-live", scope="job", commands=("run", "nccl"))
def fell_back(
    job: LocalJob, traffic: Traffic, host: Host, devices: Devices, roles: Roles, viewpoint: Viewpoint
) -> Iterator[Finding | Unchecked]:
    """A job's connections or log show that it uses TCP between hosts, not RDMA.

    It runs many times slower, with no error. The proof is 1 GiB on NCCL's connections while the job has no queue pair,
    or its rails carry under a tenth as much. Unattended checks must measure that twice. If the bytes cannot be seen, a
    multi-host job with no queue pair for ten minutes is flagged.

    Single-node jobs, traffic to a fixed port such as an object store's, jobs before their first collective, and jobs
    that may use NVLink between hosts are not flagged. A log that shows no traffic between hosts gives only a warning.
    """
    require(devices.all_nics_seen)
    if not roles.fabric or (route := traffic.by_id[job.id].route.value).transport == "none":
        raise NotApplicable
    if route.transport == "rdma":
        return
    job = route.launch or job
    what, evidence = "it spans hosts, but holds no RDMA queue pair, so its traffic goes over TCP", []
    if connections := job.connections.or_none():
        sent, received = sum(each.sent for each in connections), sum(each.received for each in connections)
        what = f"it moved {byte_size(sent + received)} over TCP on {_interfaces(job, connections)}, not over RDMA"
        evidence = [f"its TCP connections to other ranks: {byte_size(sent)} sent, {byte_size(received)} received"]
    whom = ("--pod", job.id.removeprefix("pod:")) if job.id.startswith("pod:") else ("--pid", job.ranks[0].pid)
    fix, commands = "Find the cause, and restart the job.", [shell("hostcheck", "nccl", *whom)]
    if viewpoint.command == "nccl":
        fix = "This host shows no cause. One host without RDMA puts a whole job on TCP, so check the job's other hosts."
        commands = []
    choices = (TransportChoice(setup, host, devices) for setup in setups_of(job, devices))
    if obstacle := next((choice.obstacle for choice in choices if choice.obstacle), None):
        fix, commands = (
            f"The job uses TCP because {obstacle.what}. Restart it after this change. {obstacle.fix}",
            [each for each in obstacle.commands if isinstance(each, str)],  # A job's setup has no steps.
        )
        evidence += obstacle.evidence
    elif not any(nic.is_efa for nic in roles.fabric):
        fix += " With NCCL_NET=IB, such a fallback becomes an error."
    for use in traffic.by_id[job.id].uses:
        if use.looks_like_nccl and (use.lacks_rdma or not obstacle):
            evidence.append(f"the connections of {use.library.title} look like NCCL's, so the bytes may be its own")
    finding = critical(job, what, evidence=[*evidence, *route.evidence], fix=fix, commands=commands)
    if obstacle:  # This host puts the job on TCP, and the job's other hosts may be only its victims.
        finding = finding.with_refs([Ref("topic", LOCAL_REASON, affected=True)])
    yield finding._replace(confirm_after=route.seconds)


def _interfaces(job: LocalJob, connections: Sequence[Connection]) -> str:
    """Name the interfaces that carry most of the bytes. An address stands in for a name that is not known."""
    names = {
        address.partition("/")[0]: interface.name
        for rank in job.ranks
        for interface in rank.environment.interfaces.assuming(())
        for address in interface.addresses
    }
    moved: Counter[str] = Counter()
    for each in connections:
        moved[names.get(each.here, each.here)] += each.moved
    return fold(name for name, count in moved.most_common(_MAX_NAMED) if count * 100 >= moved.total())
