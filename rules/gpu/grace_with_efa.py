"""On Grace, aws-ofi-nccl asks for a PCIe mapping of GPU memory, which the driver grants only within an IOMMU group."""

from collections.abc import Iterator

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.gpu.peer_memory import TOPOLOGY_OVERRIDE
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import HOST, Finding, Unchecked, warning
from hostcheck.rules.gpu.gpudirect_unavailable import staged
from hostcheck.rules.inputs import Views
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.nccl.software import Software
from hostcheck.rules.views.topology.data_direct import ignores_override, skips_topology_check
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of

_FIRST_PLUGIN = (1, 17)  # that asks for this mapping


@staged.also()
def refused_for_efa(host: Host, devices: Devices, views: Views) -> Iterator[Finding | Unchecked]:
    nics = [nic for nic in devices.nics if nic.is_efa]
    if not (nics and devices.on_grace) or ignores_override(devices):  # known-bad-version reports the newer drivers.
        raise NotApplicable
    plugins = [stack.releases.get("aws-ofi-nccl") for stack in views[Software].stacks]
    is_plugin_too_old = all(found and found[0].numbers < _FIRST_PLUGIN for found in plugins)
    skips = skips_topology_check(host, devices)
    if is_plugin_too_old or skips.absent or skips.value:
        raise NotApplicable
    groups = {_group(nic).value for nic in nics}
    if refused := [gpu for gpu in devices.gpus if _group(gpu).value not in groups]:
        option = f"`options nvidia NVreg_{TOPOLOGY_OVERRIDE}=1`"
        yield warning(
            HOST,
            "the driver will not map GPU memory for EFA, so NCCL has no GPUDirect and may fall back to TCP",
            evidence=[skips.origin, "the GPUs are in different IOMMU groups from the EFA devices"],
            fix=f"Add {option} to a file in /etc/modprobe.d, and reboot.",
            steps=[REBOOT],
            affects=refused,
            kind="topology-check",
        )


def _group(device: Gpu | Nic) -> Fact[str]:
    return pci_of(device).value.iommu_group.if_absent("")
