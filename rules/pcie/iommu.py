from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Unchecked, unchecked, warning
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.roles import Roles


@rule("iommu-translation", scope="config")
def translating(host: Host, devices: Devices, roles: Roles) -> Iterator[Finding | Unchecked]:
    """On bare metal, the IOMMU translates every DMA of a GPU or fabric NIC.

    That slows or breaks peer-to-peer traffic. Pass-through mode (`iommu=pt`) avoids this, and still lets VMs use the
    IOMMU. VMs, Grace and a single GPU without peers are not checked.
    """
    devices.require_gpus()
    yield from unseen_devices(devices.all_gpus_seen)
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    ends = [end for end in ends if not (end.pci and end.pci.is_passed_through)]
    if devices.is_guest.assuming(False) or devices.on_grace or len(ends) < 2:
        raise NotApplicable
    translated = []
    for end in ends:
        kind = end.pci.iommu_type.if_absent("none") if end.pci else pci_of(end).map(str)
        if not kind.known:
            yield unchecked(end, kind)
        elif kind.value.startswith("DMA"):
            translated.append((end, kind))
    if translated and not host.system.is_guest.value:
        options = host.system.iommu_options.or_none() or "no IOMMU option"
        yield warning(
            HOST,
            f"the IOMMU translates the DMA of {len(translated)} of the {len(ends)} GPUs and NICs, which slows or "
            "breaks GPUDirect",
            evidence=[translated[0][1], f"the kernel's command line has {options}"],
            fix="Add iommu=pt to the kernel's command line (iommu.passthrough=1 on Arm), and reboot.",
            steps=[REBOOT],
            affects=[end for end, _ in translated],
        )
