from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Named, Unchecked, warning
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.topology.devices import Devices

_PIN = "Start each rank through `hostcheck affinity --local-rank R -- COMMAND`. To move this one now:"
_FOR_A_POD = (
    "If kubelet assigned these CPUs, the ranks cannot leave them. Then set kubelet's "
    "topologyManagerPolicy, or request CPUs of both sockets or a fractional number of CPUs. "
    "Otherwise the job pinned itself. "
)


@rule("process-numa-mismatch", scope="job")
def far_rank(job: LocalJob, host: Host, devices: Devices) -> Iterator[Finding | Unchecked]:
    """A running rank is pinned to a different CPU socket than its GPU.

    Its copies to the GPU and NCCL's proxy thread then cross the link between sockets. Unpinned ranks, and ranks
    anywhere on the right socket, are not flagged.
    """
    require(devices.all_gpus_seen)
    nodes = {number: node for number, node in host.numa.value.items() if node.cpus.value}
    if len(nodes) < 2:
        return
    is_in_pod = job.id.startswith("pod:")
    for rank in job.ranks:
        who = Named(f"pid {rank.pid} in {job}" if is_in_pod else f"pid {rank.pid}", job.ids_of([rank]))
        gpu = job.gpu_by_pid.get(rank.pid)
        if all(not set(node.cpus.value).isdisjoint(rank.process.cpus.value) for node in nodes.values()):
            continue  # The rank may run on every node, so its GPU does not matter.
        if gpu is None or (home := nodes.get(-1 if gpu.numa_node is None else gpu.numa_node)) is None:
            yield Unchecked(who.ids, str(who), "its GPU, or that GPU's NUMA node, is not known")
            continue
        local = {cpu for node in nodes.values() if node.socket.value == home.socket.value for cpu in node.cpus.value}
        if local.isdisjoint(rank.process.cpus.value):
            yield warning(
                who,
                "the rank is pinned to a socket that its GPU is not on, which slows copies to the GPU",
                evidence=[
                    f"{rank.process.cpus.origin}: CPUs {write_ranges(rank.process.cpus.value)}",
                    f"{gpu} is on NUMA node {home.number}, with CPUs {write_ranges(home.cpus.value)}",
                ],
                fix=_FOR_A_POD * is_in_pod + _PIN,
                commands=[f"taskset --all-tasks --cpu-list --pid {write_ranges(home.cpus.value)} {rank.pid}"],
                affects=[gpu],
                kind=f"gpu{gpu.number}",
            )
