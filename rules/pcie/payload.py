from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.pcie_hops import PcieHop

_SMALLEST = 128


@rule("pcie-payload-mismatch", scope="config", explained_by=["device-missing"])
def unequal(hop: PcieHop, devices: Devices) -> Iterator[Finding | Unchecked]:
    """The two ends of a PCIe link on a GPU's or fabric NIC's path disagree on the largest payload.

    A port rejects packets above its own size, and a device left at 128 bytes spends a sixth of the link on
    headers. A device that is merely at 256 bytes below a port at 512 is not flagged, nor are read request sizes.
    Reading the sizes needs root.
    """
    if hop.upper is None or devices.is_guest.assuming(False):
        raise NotApplicable
    above, below = hop.upper.config.value.max_payload, hop.lower.config.value.max_payload
    if above and below and (below > above or _SMALLEST == below < above):
        require(devices.is_guest)
        yield warning(
            hop,
            f"the largest PCIe payload is {below} bytes, but {above} at the port above",
            evidence=[f"{hop.lower.bdf}: MaxPayload {below}", f"{hop.upper.bdf}: MaxPayload {above}"],
            fix="Set the BIOS's maximum payload size to auto, or boot with pci=pcie_bus_safe.",
            steps=[REBOOT],
        )
