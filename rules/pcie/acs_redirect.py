from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine import pci_config
from hostcheck.collectors.machine.pci import PciDevice
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, info, unchecked, warning
from hostcheck.rules.steps import (
    Stage,
    change,
)
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.paths import shared_bridges
from hostcheck.rules.views.topology.pcie_hops import is_in_gpu_package
from hostcheck.rules.views.topology.roles import Roles

_REDIRECTS = pci_config.ACS_REQUEST_REDIRECT | pci_config.ACS_COMPLETION_REDIRECT | pci_config.ACS_EGRESS_CONTROL


@rule("pcie-acs-redirect", scope="config")
def redirected(gpu: Gpu, host: Host, devices: Devices, roles: Roles) -> Iterator[Finding | Unchecked]:
    """Access Control Services (ACS) send a GPU's peer traffic through the CPU instead of across its PCIe switch.

    GPUDirect then runs much slower, or hangs. Only the switch ports between a GPU and its peers count. Reading ACS
    needs root.

    VMs, hosts with vfio devices, and Grace need ACS, so they get a note that recommends Address Translation Services
    (ATS) on the NIC. Virtual functions for pods do not need ACS. On GB300, each GPU must share an IOMMU group with its
    NIC's data-direct function.
    """
    tree, here = host.pci.value, pci_of(gpu).value
    others = (each for each in devices.gpus if each is not gpu)
    peers: list[Gpu | Nic] = [*roles.fabric, *(each for each in others if not _has_own_link(gpu, each, devices))]
    crossed: dict[str, list[Gpu | Nic]] = {}
    for peer in peers:
        if peer.pci and (shared := shared_bridges(here, peer.pci)):
            # A chain is a root port, then an upstream and a downstream port for each switch.
            for bdf in (bdf for end in (here, peer.pci) for bdf in end.bridges[shared + shared % 2 :: 2]):
                crossed.setdefault(bdf, []).append(peer)
    yield from unseen_devices(devices.all_nics_seen)
    if not crossed:
        raise NotApplicable
    for bdf, affected in crossed.items():
        port = tree.get(bdf, PciDevice(bdf, "", ()))
        who = Named(f"switch port {bdf}", (bdf,))
        if not port.config.known:
            yield unchecked(who, port.config)
        elif (control := port.config.value.acs_control) & _REDIRECTS and not is_in_gpu_package(port):
            uses_ats = any(nic.pci and nic.pci.config.map(lambda c: c.ats_enabled).or_none() for nic in roles.fabric)
            if uses_ats and control & pci_config.ACS_DIRECT_TRANSLATED:
                continue
            what = "ACS redirects peer traffic through the CPU, which slows GPUDirect or makes it hang"
            evidence = [f"{port.config.origin}: ACS control is {control:#06x}"]
            if not devices.needs_isolation.known:
                yield unchecked(who, devices.needs_isolation)
            elif devices.needs_isolation.value:
                fix = (
                    "Leave ACS on, because virtual machines or this platform need it. "
                    "Enable ATS on the NIC and the switch instead."
                )
                yield info(who, what, evidence=evidence, fix=fix, affects=[gpu, *affected])
            else:
                fix = "Turn ACS off in the BIOS. To turn it off until the next boot:"
                commands = [change(Stage.PCI, "setpci", "-s", bdf, "ECAP_ACS+0x6.w=0000", device=bdf)]
                yield warning(who, what, evidence=evidence, fix=fix, commands=commands, affects=[gpu, *affected])


def _has_own_link(gpu: Gpu, other: Gpu, devices: Devices) -> bool:
    return (gpu.number, other.number) in devices.vendor.peer_links
