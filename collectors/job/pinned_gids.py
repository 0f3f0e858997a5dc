"""The RDMA devices, with the GID table entries that jobs ask for by index."""

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.job.nccl import NcclEnvironment
from hostcheck.collectors.job.nccl_settings import parse_integer
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.nic.rdma import read_rdma
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.sources.base import Source


def read_rdma_for_jobs(source: Source, nccl: NcclEnvironment, processes: Processes) -> Fact[RdmaDevices]:
    settings = [nccl.settings, *(rank.environment.settings for rank in processes.ranks)]
    indexes = (each.value.known_text("NCCL_IB_GID_INDEX") for each in settings if each.known)
    return read_rdma(source, {parse_integer(index or "", -1) for index in indexes})
