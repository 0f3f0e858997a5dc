"""Collects what the host has installed or set for all jobs, apart from its drivers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Fact
from hostcheck.collectors.machine.pci import AMD, PciTree, gpu_vendors
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.sources.base import Source, keep_lines

_FABRIC_MANAGER = "Package: nvidia-fabricmanager"


class Installed(NamedTuple):
    cpu_model: Fact[str]  # vendor, family and model, as the kernel numbers them
    numa_balancing: Fact[int]
    fabric_manager: Fact[str]  # empty if dpkg has none
    bnxt_abis: Mapping[str, Fact[int]]  # by RDMA device, the version of the verbs interface that its driver speaks
    has_handover_memory: Fact[bool] = NOT_NEEDED  # Kexec HandOver has set aside memory that cannot be pinned


def read_installed(source: Source, pci: Fact[PciTree], rdma: Fact[RdmaDevices]) -> Installed:
    has_nvswitch = any(device.is_nvswitch for device in pci.assuming({}).values())
    broadcom = [device for device in rdma.assuming(()) if device.driver == "bnxt_re" and device.verbs_node.or_none()]
    return Installed(
        cpu_model=source.text("/sys/devices/system/cpu/modalias", lambda text: text.partition(":feature")[0], 256),
        numa_balancing=source.number("/proc/sys/kernel/numa_balancing") if AMD in gpu_vendors(pci) else NOT_NEEDED,
        fabric_manager=source.text("/var/lib/dpkg/status", _keep_fabric_manager).map(_release_in)
        if has_nvswitch
        else NOT_NEEDED,
        bnxt_abis={
            device.name: source.number(f"/sys/class/infiniband_verbs/{device.verbs_node.value}/abi_version")
            for device in broadcom
        },
        has_handover_memory=source.text("/proc/meminfo", keep_lines("CmaTotal:", "CmaFree:")).map(_has_extra_cma),
    )


def _has_extra_cma(meminfo: str) -> bool:
    """Return whether Kexec HandOver has reserved memory.

    The kernel counts the handover area as free CMA memory, but not in the CMA total.
    """
    sizes = dict(re.findall(r"(\w+):\s*(\d+)", meminfo))
    return int(sizes.get("CmaFree", 0)) > int(sizes.get("CmaTotal", 0))


def _keep_fabric_manager(packages: str) -> str:
    stanzas = re.findall(rf"{_FABRIC_MANAGER}(?:-\d+)?\n(?:.+\n)+", packages)
    wanted = ("Package:", "Status:", "Version:")
    installed = [stanza.splitlines(True) for stanza in stanzas if " ok installed\n" in stanza]
    return "".join(line for lines in installed[:1] for line in lines if line.startswith(wanted))


def _release_in(stanza: str) -> str:
    return "".join(re.findall(r"(?m)^Version: (?:\d+:)?([\d.]+)", stanza))
