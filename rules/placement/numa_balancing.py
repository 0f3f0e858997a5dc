from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Unchecked, warning
from hostcheck.rules.steps import (
    set_sysctl,
)
from hostcheck.rules.views.topology.devices import Devices

_BETWEEN_NODES, _MEMORY_TIERING = 1, 2  # the setting's bits


@rule("numa-balancing", scope="config")
def moves_pages(host: Host, devices: Devices) -> Iterator[Finding | Unchecked]:
    """Automatic NUMA balancing is on, on a host with AMD GPUs and several NUMA nodes.

    The kernel keeps unmapping pages to learn who uses them, and each time amdgpu stops the process's queues. AMD
    recommends turning it off. Memory tiering alone (value 2) is not flagged.
    """
    devices.require_gpus()
    setting = host.installed.numa_balancing
    has_amd_gpus = any(gpu.is_amd and not gpu.is_passed_through for gpu in devices.gpus)
    # A kernel that is built without NUMA balancing has no such file.
    if not has_amd_gpus or not host.has_pci_sysfs or setting.absent:
        raise NotApplicable
    if not setting.value & _BETWEEN_NODES:
        return
    if len(nodes := host.numa.value) < 2:
        raise NotApplicable
    yield warning(
        HOST,
        "automatic NUMA balancing is on, which stalls AMD GPUs",
        evidence=[setting, f"{len(nodes)} NUMA nodes"],
        fix="Turn it off, and save the setting in /etc/sysctl.d:",
        commands=[set_sysctl(f"kernel.numa_balancing={setting.value & _MEMORY_TIERING}")],
    )
