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
    """The two ends of a GPU's or fabric NIC's PCIe link have different maximum payload sizes.

    A port rejects larger packets, and at 128 bytes headers take a sixth of the link. A device at 256 bytes below a port
    at 512 is not flagged, nor are read request sizes. This check needs root.
    """
    if hop.upper is None or devices.is_guest.assuming(False):
        raise NotApplicable
    above, below = hop.upper.config.value.max_payload, hop.lower.config.value.max_payload
    if above and below and (below > above or _SMALLEST == below < above):
        require(devices.is_guest)
        yield warning(
            hop,
            f"the maximum PCIe payload is {below} bytes, but {above} at the upstream port",
            evidence=[f"{hop.lower.bdf}: MaxPayload {below}", f"{hop.upper.bdf}: MaxPayload {above}"],
            fix="Set the BIOS's maximum payload size to auto, or boot with pci=pcie_bus_safe.",
            steps=[REBOOT],
        )
