"""What kind of machine the GPUs and NICs are in."""

from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import Cause, Fact, Known
from hostcheck.collectors.gpu.records import VendorView
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import NOT_GIVEN, NVIDIA, PciDevice, PciTree

# GH200, GB200 and GB300, as Linux's nvgrace-gpu has them, and GB10.
_GRACE_GPUS = (0x2342, 0x2345, 0x2348, 0x2941, 0x31C2, 0x2E12)
AWS, AZURE, GOOGLE = "AWS", "Azure", "Google"
_CLOUD_VENDORS = {0x1D0F: AWS, 0x1414: AZURE, 0x1AE0: GOOGLE}


def is_on_grace(gpus: Sequence[PciDevice], vendor: VendorView, tree: PciTree) -> bool:
    """Tell whether the CPU is a Grace. Any of three signs is enough, in case the others cannot be read."""
    if any(gpu.on_grace for gpu in vendor.gpus):
        return True
    for pci in gpus:
        root_port = tree.get(pci.bridges[0]) if pci.bridges else None
        if pci.device.or_none() in _GRACE_GPUS or (root_port and root_port.vendor.or_none() == NVIDIA):
            return True
    return False


def is_guest(host: Host, vendor: VendorView) -> Fact[bool]:
    if any(gpu.in_guest for gpu in vendor.gpus):
        return Known(True, "the GPU tool")
    # No tool's text shows the CPU's flags, and whoever pastes one asks about it as real hardware.
    if host.system.is_guest.cause is Cause.NOT_CAPTURED and not host.has_pci_sysfs:
        return Known(False, "the tool's output")
    return host.system.is_guest


def cloud_of(gpus: Sequence[PciDevice], tree: PciTree) -> str | None:
    """Return the cloud provider, recognised by its own devices (also on bare metal) or by Hyper-V's PCI domains."""
    for device in tree.values():
        if cloud := _CLOUD_VENDORS.get(device.vendor.assuming(0)):
            return cloud
    return AZURE if len(gpus) > 1 and all(gpu.bdf.endswith(":00:00.0") for gpu in gpus) else None


def signs_of_pass_through(tree: PciTree) -> Iterator[Fact[bool]]:
    """Yield signs that devices are passed to guests. Virtual functions are no sign, because pods use them too."""
    for device in tree.values():
        if device.is_passed_through or not device.is_from_sysfs:
            yield Known(device.is_passed_through, device.bdf)
        elif device.driver is not NOT_GIVEN:
            yield device.driver.if_absent("").map(lambda _: False)
        elif not device.class_id.known:
            yield device.class_id.map(bool)
