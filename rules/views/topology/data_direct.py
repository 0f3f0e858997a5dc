"""ConnectX-8's data direct, as on GB300: a second PCI function, on the GPU's switch, moves the GPU's data."""

from hostcheck.collectors.fact import Fact, Known
from hostcheck.collectors.gpu.peer_memory import TOPOLOGY_OVERRIDE
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.versions import Release
from hostcheck.collectors.machine.pci import PciDevice, PciTree
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic

_CONNECTX_8 = 0x1023
_FIRST_WITHOUT_OVERRIDE = (595,)


def function_beside(gpu: Gpu, tree: PciTree) -> PciDevice | None:
    """The data-direct function below the GPU's root port."""
    if not gpu.pci or not gpu.pci.bridges:
        return None
    return next((each for each in tree.values() if each.is_data_direct and gpu.pci.bridges[0] in each.bridges), None)


def function_of(nic: Nic, tree: PciTree) -> PciDevice | None:
    """Return the NIC's own data-direct function, if its vital product data can be read."""
    if not (card := _card(nic, tree)) or not card.adapter:
        return None
    return next((each for each in tree.values() if each.is_data_direct and each.adapter == card.adapter), None)


def takes_data_direct(nic: Nic, gpu: Gpu, tree: PciTree) -> bool:
    card = _card(nic, tree)
    return card is not None and card.device.or_none() == _CONNECTX_8 and function_beside(gpu, tree) is not None


def ignores_override(devices: Devices) -> bool:
    """Return whether NVIDIA's driver is so new that the override of its topology check has no effect."""
    return Release(devices.vendor.driver_version.assuming(""), "").numbers >= _FIRST_WITHOUT_OVERRIDE


def skips_topology_check(host: Host, devices: Devices) -> Fact[bool]:
    """Return whether the driver on Grace maps GPU memory over PCIe for a device in another IOMMU group."""
    if ignores_override(devices):
        return Known(False, f"driver {devices.vendor.driver_version.value} ignores {TOPOLOGY_OVERRIDE}")
    skips = host.peer_memory.skips_topology_check
    return Known(False, f"{TOPOLOGY_OVERRIDE} is not 1 in {skips.origin}") if skips.or_none() is False else skips


def _card(nic: Nic, tree: PciTree) -> PciDevice | None:
    return tree.get(nic.pci.physical_function or "", nic.pci) if nic.pci else None
