"""The RDMA devices, with the GID table entries that jobs ask for by index."""

from collections.abc import Iterable

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.job.nccl import NcclEnvironment
from hostcheck.collectors.job.nccl_settings import Settings, parse_integer
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.nic.rdma import read_rdma
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.sources.base import Source


def read_rdma_for_jobs(source: Source, nccl: NcclEnvironment, processes: Processes) -> Fact[RdmaDevices]:
    settings = [nccl.settings, *(rank.environment.settings for rank in processes.ranks)]
    return read_rdma(source, pinned_indices(settings))


def pinned_indices(settings: Iterable[Fact[Settings]]) -> set[int]:
    return {parse_integer(each.value.known_text("NCCL_IB_GID_INDEX") or "", -1) for each in settings if each.known}
