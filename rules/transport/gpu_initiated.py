from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, warning
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.transports.gpu_initiated import hindrance_of, needed_transport
from hostcheck.rules.views.transports.uses import LibraryUse, unrecorded_uses


@rule("gpu-initiated-rdma-unavailable", scope="job", commands=("run", "nccl"))
def unavailable(use: LibraryUse, host: Host) -> Iterator[Finding | Unchecked]:
    """A job needs NVSHMEM's GPU-initiated RDMA (IBGDA), but the host does not support it.

    DeepEP then fails or hangs between hosts. IBGDA needs an mlx5 NIC, and either GDRCopy or the GPU driver's
    `PeerMappingOverride=1`. Only jobs that start NVSHMEM under DeepEP or with `NVSHMEM_IB_ENABLE_IBGDA` are checked,
    and a job that keeps the transport loaded passes. On one host or in an NVLink rack, it is a note.
    """
    if not (needed := needed_transport(use)):
        raise NotApplicable
    table, program = needed
    if hindrance := hindrance_of(use, table, host):
        is_needed = use.setup.needs_network and not use.may_use_nvlink
        yield (info if not is_needed else critical if hindrance.is_certain else warning)(
            use,
            f"{program} cannot use GPU-initiated RDMA ({table.name}): {hindrance.what}",
            evidence=hindrance.evidence,
            fix=hindrance.fix,
            kind=hindrance.kind,
        )


@unavailable.also()
def where_libraries_are_unseen(job: LocalJob) -> Iterator[Finding | Unchecked]:
    yield from unrecorded_uses(job)
    raise NotApplicable
