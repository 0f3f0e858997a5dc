from collections.abc import Iterator

from hostcheck.collectors.fact import derive, require
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, shell, warning
from hostcheck.rules.units import byte_size
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.nccl.transport import Lack, Obstacle
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.traffic.routes import JobTraffic, Route, Traffic
from hostcheck.rules.views.transports.uses import LibraryUse, unrecorded_uses


@rule("transfer-tcp-fallback", scope="job", commands=("run", "nccl"), explained_by=["rdma-port-down"])
def on_tcp(
    use: LibraryUse, traffic: Traffic, devices: Devices, roles: Roles, viewpoint: Viewpoint
) -> Iterator[Finding | Unchecked]:
    """UCX, NIXL, MPI or Mooncake uses TCP, or cannot use RDMA, although the host has RDMA NICs.

    A KV cache then moves many times slower, with no error. The finding is critical once 1 GiB has gone over TCP. Before
    that, it is a warning if the library's settings or devices leave it no RDMA. UCX's connections look like NCCL's, so
    it may name both. `hostcheck nccl --pid` shows each step.

    It does not flag a library that is only linked, an MPI that only launches an NCCL job, or a list of transports
    without RDMA where the GPUs reach each other directly, on one host or in an NVLink rack.
    """
    require(devices.all_nics_seen)
    if not roles.fabric or not use.library.has_tcp:
        raise NotApplicable
    own, obstacle = traffic.by_id[use.job.id], use.choice.obstacle
    route = derive("", lambda: own.route_of(use))
    if route.known and route.value.transport == "socket":
        yield _measured(use, route.value, own, viewpoint)
    elif not use.setup.needs_network:
        raise NotApplicable
    elif obstacle is None:
        require(route)
    elif not use.may_use_nvlink and not (route.known and route.value.transport == "none"):
        yield _predicted(use, obstacle, roles)


@on_tcp.also()
def where_libraries_are_unseen(job: LocalJob) -> Iterator[Finding | Unchecked]:
    yield from unrecorded_uses(job)
    raise NotApplicable


def _predicted(use: LibraryUse, obstacle: Obstacle, roles: Roles) -> Finding:
    outcome = "cannot connect to other hosts" if use.choice.is_fatal_without_rdma else "will use TCP between hosts"
    is_unsure = use.choice.is_deliberate and not use.connections.known
    return (info if is_unsure else warning)(
        use,
        f"{use.library.title} {outcome}: {obstacle.what}",
        evidence=obstacle.evidence,
        fix=f"Restart the job after this change. {obstacle.fix}",
        commands=[each for each in obstacle.commands if isinstance(each, str)],
        affects=roles.fabric if obstacle.lack is Lack.ACTIVE_PORT else (),
        kind=use.library.key,
    )


def _measured(use: LibraryUse, route: Route, traffic: JobTraffic, viewpoint: Viewpoint) -> Finding:
    sent = sum(each.sent for each in use.connections.value)
    received = sum(each.received for each in use.connections.value)
    who = use.library.title
    evidence = [f"its TCP connections to other hosts: {byte_size(sent)} sent, {byte_size(received)} received"]
    if not use.has_own_ports and traffic.route.known and traffic.route.value.transport == "socket":
        who += f" or {use.ranks[0].environment.name}"
        evidence.append("the connections of these two libraries look alike, so the bytes may belong to either")
    what = f"{who} moved {byte_size(sent + received)} over TCP, not over RDMA"
    if obstacle := use.choice.obstacle:
        what += f": {obstacle.what}"
        evidence += obstacle.evidence
        fix = f"Restart the job after this change. {obstacle.fix}"
        commands = [each for each in obstacle.commands if isinstance(each, str)]
    else:
        fix = "This host shows no cause. Check the devices that the program selects, and check the peer's host."
        commands = [] if viewpoint.command == "nccl" else [shell("hostcheck", "nccl", "--pid", use.ranks[0].pid)]
    finding = critical(
        use, what, evidence=[*evidence, *route.evidence], fix=fix, commands=commands, kind=use.library.key
    )
    return finding._replace(confirm_after=route.seconds)
