"""The ACS settings that ConnectX-8's data direct needs, as rdma-core's `rdma_topo` has them."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import PciDevice, PciTree
from hostcheck.collectors.machine.pci_config import ACS_COMPLETION_REDIRECT, ACS_REQUEST_REDIRECT
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.pcie.acs_redirect import redirected
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.data_direct import function_beside, skips_topology_check
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.paths import shared_bridges


@redirected.also()
def isolated_from_data_direct(gpu: Gpu, host: Host, devices: Devices) -> Iterator[Finding | Unchecked]:
    tree = host.pci.assuming({})
    if not gpu.pci or gpu.pci.is_passed_through or not (function := function_beside(gpu, tree)):
        raise NotApplicable
    if gpu.pci.iommu_group.value == function.iommu_group.value:
        return
    what = "is in a different IOMMU group from its NIC's data-direct function"
    evidence: list[object] = [gpu.pci.iommu_group, function.iommu_group]
    commands = ["rdma_topo write-grub-acs"]
    is_set_late = (_redirect(gpu.pci, function, tree), _redirect(function, gpu.pci, tree)) == _AS_NEEDED
    skips = skips_topology_check(host, devices)
    if is_set_late and skips.or_none() is False:
        evidence.append(f"ACS was set after boot, which the driver refuses: {skips.origin}")
    elif is_set_late:
        fix = "ACS was set after boot, which works only with NVreg_GrdmaPciTopoCheckOverride=1. To set it at boot:"
        yield info(gpu, what, evidence=evidence, fix=fix, commands=commands, kind="data-direct")
        return
    yield warning(
        gpu,
        f"{what}, so GPUDirect cannot use that path",
        evidence=evidence,
        fix="Leave ACS on. Run this command to make the kernel set ACS at boot. "
        "Then reboot, and test with `rdma_topo check`:",
        commands=commands,
        steps=[REBOOT],
        kind="data-direct",
    )


_AS_NEEDED = (ACS_REQUEST_REDIRECT, ACS_COMPLETION_REDIRECT)  # towards the GPU, and towards the function


def _redirect(device: PciDevice, peer: PciDevice, tree: PciTree) -> int | None:
    """Return the ACS redirect bits of the shared switch's port that leads to the device, or None if unreadable."""
    own = device.bridges[shared_bridges(device, peer) :]
    config = tree[own[0]].config.or_none() if own and own[0] in tree else None
    return config and config.acs_control & (ACS_REQUEST_REDIRECT | ACS_COMPLETION_REDIRECT)
