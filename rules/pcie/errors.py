from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Unchecked, Verdict, critical, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.growth import Growth
from hostcheck.rules.views.links import Hop
from hostcheck.rules.views.rails import Rails


@rule("pcie-errors", scope="node", explained_by=["device-missing"], is_event=True)
def rising(hop: Hop, growth: Growth, rails: Rails, policy: Policy) -> Iterator[Verdict]:
    """A PCIe link of a GPU or fabric NIC is logging errors.

    Each corrected error is a retransmission, and an uncorrected one can end a job. Both ends of the link are
    read, since either may count the other's errors. Unsupported requests, which drivers cause when they probe,
    are left out. The counters exist only where the firmware leaves AER to the kernel. Without them,
    ConnectX on Ethernet still shows how often errors made it retrain its own link.
    """
    ends = [growth.of_pcie(device.bdf) for device in (hop.upper, hop.lower) if device]
    if not any(ends):
        yield Unchecked(hop.ids, hop.lower.bdf, "the kernel shows no AER counters")
        on_card = (rail for rail in rails.active if rail.nic.bdf == hop.lower.bdf)
        ends = [{"correctable": delta} for rail in on_card for delta in growth.of(rail, "pcie_recoveries")[:1]]
    yield from (unchecked(hop, delta) for end in ends for delta in end.values() if not delta.known)
    risen = [(name, delta.value) for end in ends for name, delta in end.items() if delta.known and delta.value.raw]

    def count(kind: str) -> int:
        return sum(delta.raw for name, delta in risen if name == kind)

    uncorrected = count("fatal") + count("nonfatal") - count("nonfatal UnsupReq")
    corrected = count("correctable") - count("correctable NonFatalErr")
    if uncorrected > 0 or corrected / growth.seconds * 60 > policy.thresholds.pcie_correctable_per_minute:
        detailed = [delta for name, delta in risen if " " in name] or [delta for _, delta in risen]
        yield (critical if count("fatal") else warning)(
            hop,
            f"the PCIe link logged {corrected:,} corrected and {uncorrected:,} uncorrected errors",
            evidence=detailed,
            fix="The fault is in this host. Reseat the card and its riser or cable; if the errors stay, replace them.",
        )
