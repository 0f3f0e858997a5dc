"""Reads the sections about the host's network whose extent depends on the running jobs."""

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.job.nccl import NcclEnvironment, pinned_gids
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.machine.pci import PciTree, gpu_vendors
from hostcheck.collectors.nic.firewall.reading import Firewall, read_firewall
from hostcheck.collectors.nic.rdma import read_rdma
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.sources.base import Source


def read_rdma_for_jobs(source: Source, nccl: NcclEnvironment, processes: Processes) -> Fact[RdmaDevices]:
    """Read the RDMA devices, with the GID table entries that jobs ask for by index."""
    return read_rdma(source, pinned_gids([nccl, *(rank.environment for rank in processes.ranks)]))


def read_firewall_for_jobs(
    source: Source, pci: Fact[PciTree], rdma: Fact[RdmaDevices], processes: Processes
) -> Firewall:
    """Read the firewall if it can affect a job.

    A Kubernetes node's ruleset can take seconds to list, and it affects only pods on the host's network.
    """
    has_fabric = rdma.or_none() or any(device.is_slingshot for device in pci.assuming({}).values())
    if not has_fabric or not gpu_vendors(pci):
        return Firewall()
    has_only_pods = all(rank.environment.has_own_network for rank in processes.ranks)
    if has_only_pods and processes.is_node.or_none():
        return Firewall()
    return read_firewall(source, processes.runs("firewalld"))
