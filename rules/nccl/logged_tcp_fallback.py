"""`nccl-tcp-fallback-live` in a log."""

from collections.abc import Iterator

from hostcheck.collectors.fallback_causes import IN_THE_ENVIRONMENT, SWITCHED_OFF
from hostcheck.collectors.job_log.log import Line
from hostcheck.collectors.job_log.signatures import SIGNATURES
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.nccl.tcp_fallback_live import fell_back
from hostcheck.rules.views.logs.logged import (
    LINKS,
    NEEDS_INFO,
    LoggedHost,
    LoggedJob,
    network_of,
    together,
    transport_of,
)

_CAUSES = {signature.name: signature.fix for signature in SIGNATURES if signature.rule == "nccl-tcp-fallback-live"}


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
            fix=f"{fix} With NCCL_NET=IB, such a fallback becomes an error. To check, run this on that host, in the "
            "job's environment:"
            if not host.first("provider", "plugin-declined")
            else f"{fix} To check, run this on that host, in the job's environment:",
            commands=["hostcheck nccl"],
        )


def _tcp_line(host: LoggedHost) -> Line | None:
    for kinds in (LINKS, ("network",)):
        for note, line in host.lines.items():
            if note.kind in kinds and transport_of(network_of(note.value)) == "socket":
                return line
    return host.first("provider", "sockets")


def _cause(host: LoggedHost) -> tuple[str, Line | None]:
    """Return the fix, and the log line that shows the cause."""
    if (disabled := host.setting("NCCL_IB_DISABLE")) and disabled[0] != "0":
        return SWITCHED_OFF["NCCL_IB_DISABLE"].fix_at(IN_THE_ENVIRONMENT), disabled[1]
    if (forced := host.setting("NCCL_NET")) and forced[0].lower() == "socket":
        return SWITCHED_OFF["NCCL_NET"].fix_at(IN_THE_ENVIRONMENT), forced[1]
    kind = next((kind for kind in _CAUSES if host.first(kind)), None)
    if kind == "no-device" and (listed := host.setting("NCCL_IB_HCA")):
        return f"Check that NCCL_IB_HCA names this host's NICs. {_CAUSES[kind]}", listed[1]
    if kind is None and host.first("provider"):
        return _CAUSES["plugin-declined"], None
    return (_CAUSES[kind], host.first(kind)) if kind else ("The log does not show why.", None)
