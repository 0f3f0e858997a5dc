"""The kernel's part in GPUDirect RDMA: a peer-memory module, or DMA-BUF."""

import re
from typing import NamedTuple

from hostcheck.collectors.fact import Absent, Fact, Unknown, any_holds
from hostcheck.collectors.machine.pci import AMD, NVIDIA, PciTree, gpu_vendors
from hostcheck.collectors.machine.system import System
from hostcheck.collectors.sources.base import Source, keep_lines

TOPOLOGY_OVERRIDE = "GrdmaPciTopoCheckOverride"
# The files that NCCL and RCCL look for.
_NVIDIA_PEERMEM = (
    "/sys/module/nvidia_peermem/version",
    *(f"/sys/kernel/mm/memory_peers/{name}/version" for name in ("nv_mem", "nv_mem_nc", "nvidia-peermem")),
)
_AMD_PEERMEM = tuple(f"{base}/memory_peers/amdkfd/version" for base in ("/sys/kernel/mm", "/sys/kernel", "/sys"))
_AMD_SYMBOL = "ib_register_peer_memory_client"
_AMD_DMABUF_OPTIONS = ("CONFIG_DMABUF_MOVE_NOTIFY=y", "CONFIG_PCI_P2PDMA=y")
_NO_GPU = Unknown("GPUDirect support", "no GPU of a known make")


class PeerMemory(NamedTuple):
    has_module: Fact[bool] = _NO_GPU
    allows_dmabuf: Fact[bool] = _NO_GPU  # NVIDIA: the open kernel module. AMD: the kernel's build options
    is_at_old_place: Fact[bool] = _NO_GPU  # the module shows under /sys/kernel/mm, which Linux 6.6 ended
    skips_topology_check: Fact[bool] = _NO_GPU  # NVIDIA's driver maps memory for a NIC in another IOMMU group
    maps_nic_registers: Fact[bool] = _NO_GPU  # NVIDIA's driver lets a GPU ring a NIC


def read_peer_memory(source: Source, pci: Fact[PciTree], system: System) -> PeerMemory:
    vendors = gpu_vendors(pci)
    if NVIDIA in vendors:
        return _read_nvidia(source)
    return _read_amd(source, system.kernel) if AMD in vendors else PeerMemory()


def _read_nvidia(source: Source) -> PeerMemory:
    version = source.text("/proc/driver/nvidia/version")
    options = source.text("/proc/driver/nvidia/params", keep_lines(f"{TOPOLOGY_OVERRIDE}:", "RegistryDwords:"))
    return PeerMemory(
        _any_exists(source, _NVIDIA_PEERMEM),
        version.map(lambda text: "Open Kernel Module" in text.split("NVRM version")[1]),
        _any_exists(source, _NVIDIA_PEERMEM[1:]),
        _option(options, TOPOLOGY_OVERRIDE).map(lambda value: int(value) == 1),
        _option(options, "RegistryDwords").map(lambda value: bool(re.search(r"PeerMappingOverride=(0x)?0*1\b", value))),
    )


def _option(options: Fact[str], name: str) -> Fact[str]:
    """Return one of the driver's options.

    The fact is absent if the driver is too old to have the option, or an older snapshot left it out.
    """
    line = options.map(keep_lines(f"{name}:"))
    return Absent(line.origin) if line.or_none() == "" else line.map(lambda text: text.partition(":")[2])


def _read_amd(source: Source, kernel: Fact[str]) -> PeerMemory:
    module, is_at_old_place = _any_exists(source, _AMD_PEERMEM), source.exists(_AMD_PEERMEM[0])
    if is_at_old_place.or_none():
        return PeerMemory(module, Unknown("/boot/config", "not needed"), is_at_old_place)
    if not module.or_none():
        symbols = source.text("/proc/kallsyms", lambda text: _AMD_SYMBOL if _AMD_SYMBOL in text else "").if_absent("")
        if symbols.or_none() != "":
            module = symbols.map(bool)
    config = source.text(f"/boot/config-{kernel.assuming('')}", keep_lines(*_AMD_DMABUF_OPTIONS)).if_absent("")
    allows_dmabuf = config.map(lambda text: all(option in text for option in _AMD_DMABUF_OPTIONS))
    return PeerMemory(module, allows_dmabuf, is_at_old_place)


def _any_exists(source: Source, paths: tuple[str, ...]) -> Fact[bool]:
    return any_holds(map(source.exists, paths), paths[0])
