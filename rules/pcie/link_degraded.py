from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.machine.pci import Link
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, shell, warning
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import AT_PCIE_LINK
from hostcheck.rules.views.fabric.rails import ActiveRail
from hostcheck.rules.views.topology.devices import DISPLAY_CLASS, Devices, Gpu
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops

_RESEAT = "Reseat the card and its riser or cable, and check the slot's BIOS settings."
_IN_GUEST = "a virtual machine does not show real link rates"
# InfiniBand up to QDR names its rate before 8b/10b coding.
_LEAST_DATA_SHARE = 0.79


@rule("pcie-link-degraded", scope="node", explained_by=["device-missing"])
def below_expected(hop: PcieHop, devices: Devices) -> Iterator[Finding | Unchecked]:
    """A PCIe link of a GPU or fabric NIC runs slower than both of its ends support.

    Half the width, or one generation less, halves the bandwidth. A slot that is too slow for its NIC's line rate is
    flagged too. Idle GPUs slow their links, so only a busy GPU's speed counts. VMs report false values and Grace uses
    NVLink, so neither is checked.
    """
    gpu = hop.gpu
    if hop.upper is None or (gpu and devices.on_grace) or hop.lower.suspended:
        raise NotApplicable
    if devices.is_guest.value:
        yield Unchecked(hop.ids, hop.lower.bdf, _IN_GUEST)
        return
    link, expected = hop.lower.link.value, hop.expected.value
    is_narrow, is_slow = link.width < expected.width, link.speed < expected.speed
    narrows_when_idle = gpu and gpu.is_amd and gpu.pci and gpu.pci.class_id.or_none() == DISPLAY_CLASS
    if not (is_narrow or is_slow) or (gpu and (narrows_when_idle or not is_narrow) and _saves_power(gpu, expected)):
        return
    yield warning(
        hop,
        f"the PCIe link runs at {link} instead of {expected}, at {link.gbps / expected.gbps:.0%} of its bandwidth",
        evidence=[hop.lower.link, hop.lower.max_link, hop.upper.max_link],
        fix=_RESEAT
        + (f" It is in slot {hop.lower.slot}." if hop.lower.slot else "")
        + " Then check the LnkSta line of:",
        commands=[shell("lspci", "-vv", "-s", hop.lower.bdf)],
        steps=[AT_PCIE_LINK],
    )


def _saves_power(gpu: Gpu, expected: Link) -> bool:
    if gpu.details is None or not gpu.details.is_busy.known:
        raise Unseen(str(gpu), "an idle GPU slows its link, and whether it is idle is not known")
    # A query can wake the GPU, so the driver's busy flag is compared only with the driver's own link speed.
    return not gpu.details.is_busy.value or gpu.details.link.assuming(Link(0, 0)).gbps >= expected.gbps


@below_expected.also()
def slot_too_slow(rail: ActiveRail, hops: PcieHops, devices: Devices) -> Iterator[Finding | Unchecked]:
    # On Grace, a NIC may reach the GPUs by another link than its own function's.
    if devices.is_guest.value or devices.on_grace or not hops.above(rail.nic) or rail.nic.is_software:
        raise NotApplicable
    hop = hops.above(rail.nic)[-1]
    # A bond's rate is one member's, which the slot must carry. A Socket Direct adapter has two slots for one port.
    slots = devices.slots.get(rail.device.adapter.assuming(""), ())
    rate = min([rail.port.gbps.value, *(each.gbps.value for each in rail.members if rail.is_bond and each.gbps.known)])
    rate, slot = rate / (2 if len(slots) > 1 and not rail.is_bond else 1), hop.expected.value
    if hop.upper and not hop.is_inside_nic and slot.gbps < rate * _LEAST_DATA_SHARE:
        yield warning(
            rail,
            f"its {slot} PCIe link carries {slot.gbps:.0f} Gb/s, less than the port's {rate:g} Gb/s",
            evidence=[rail.port.gbps, hop.lower.max_link, hop.upper.max_link],
            fix=f"Move the NIC to a slot that can do {hop.lower.max_link.value}, or check the slot's bifurcation.",
            kind="slot",
        )


@below_expected.also()
def narrower_than_siblings(gpu: Gpu, devices: Devices) -> Iterator[Finding | Unchecked]:
    """Compare the GPUs' link widths when the only input is the GPU tool's output, which does not show the slot."""
    if gpu.pci or not gpu.details or devices.is_guest.value or devices.on_grace:
        raise NotApplicable
    alike = [each.details for each in devices.gpus if each.details and each.model == gpu.model]
    width = usual(each.link.map(lambda link: link.width) for each in alike) or 0
    if gpu.details.link.value.width < width:
        yield warning(
            gpu,
            f"the PCIe link is x{gpu.details.link.value.width} wide, but the other GPUs have x{width}",
            evidence=[gpu.details.link],
            fix=_RESEAT,
        )
