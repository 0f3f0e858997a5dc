"""`gpudirect-unavailable` in a log."""

from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.gpu.gpudirect_unavailable import staged
from hostcheck.rules.views.logs.logged import NEEDS_INFO, LoggedHost, LoggedJob, together
from hostcheck.rules.views.nccl.gpudirect import (
    LEVEL_SETTING,
    READ_SETTING,
)


@staged.also("nccl --log")
def logged(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in job.hosts if host.transport not in ("socket", "mixed") and host.spans_hosts is not False]
    if not hosts:
        raise NotApplicable
    groups: dict[tuple[bool, str], list[LoggedHost]] = {}
    for host in hosts:
        if host.gpudirect is None or (not host.gpudirect and not host.transport):
            why = "its network plugin is not one that hostcheck knows" if host.gpudirect is False else NEEDS_INFO
            yield Unchecked(together([host]).ids, host.name, why)
        elif not host.gpudirect:
            only_sends = bool(host.first("direct") and host.first("staged-send") and not host.first("staged"))
            groups.setdefault((only_sends, _logged_fix(host, only_sends)), []).append(host)
    for (only_sends, fix), members in groups.items():
        host = members[0]
        level = host.setting(LEVEL_SETTING)
        lines = [host.first("staged", "staged-send", "ring-gdr"), host.first("no-gdr-support", "distant")]
        which = "sends" if only_sends else "some RDMA connections" if host.first("direct") else "RDMA connections"
        yield (info if only_sends else warning)(
            together(members),
            f"{which} went through host memory, without GPUDirect",
            evidence=filter(None, [*lines, level and level[1]]),
            fix=f"{fix} To check, run this in the job's environment on that host:",
            commands=["hostcheck nccl"],
            kind="sends" if only_sends else "",
        )


def _logged_fix(host: LoggedHost, only_sends: bool) -> str:
    if only_sends:
        return (
            f"Set {READ_SETTING}=1, and measure whether it helps. Without NVLink, NCCL may also send through a NIC "
            "that is not beside the GPU, which is no fault."
        )
    if host.first("no-gdr-support"):
        return "Load the GPU's peer-memory module, or use a driver and kernel with DMA-BUF."
    if host.first("distant", "direct") or host.setting(LEVEL_SETTING):
        return f"Let NCCL use the NIC next to each GPU, or raise {LEVEL_SETTING}."
    return (
        "Either the kernel has no peer-memory module or DMA-BUF, or the NIC is farther away than "
        f"{LEVEL_SETTING} allows."
    )
