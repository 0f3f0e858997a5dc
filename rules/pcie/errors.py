from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Verdict, critical, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.growth import Growth
from hostcheck.rules.views.links import Hop


@rule("pcie-errors", scope="node", explained_by=["device-missing"], is_event=True)
def rising(hop: Hop, growth: Growth, policy: Policy) -> Iterator[Verdict]:
    """A PCIe link of a GPU or fabric NIC is logging errors.

    Each corrected error is a retransmission, and an uncorrected one can end a job. Both ends of the link are
    read, since either may count the other's errors. Unsupported requests, which drivers cause when they probe,
    are left out. The counters exist only where the firmware leaves AER to the kernel.
    """
    ends = [growth.of_pcie(device.bdf) for device in (hop.upper, hop.lower) if device]
    if not any(ends):
        raise Unseen(hop.lower.bdf, "the kernel shows no AER counters")
    yield from (unchecked(hop, delta) for end in ends for delta in end.values() if not delta.known)
    risen = [delta.value for end in ends for delta in end.values() if delta.known and delta.value.raw]

    def count(name: str) -> int:
        return sum(delta.raw for delta in risen if delta.name == name)

    uncorrected = count("fatal") + count("nonfatal") - count("nonfatal UnsupReq")
    corrected = count("correctable") - count("correctable NonFatalErr")
    if uncorrected > 0 or corrected / growth.seconds * 60 > policy.thresholds.pcie_correctable_per_minute:
        detailed = [delta for delta in risen if " " in delta.name] or risen
        yield (critical if count("fatal") else warning)(
            hop,
            f"the PCIe link logged {corrected:,} corrected and {uncorrected:,} uncorrected errors",
            evidence=[f"{each.origin}: {each.name} rose by {each.raw:,} in {each.seconds:.0f} s" for each in detailed],
            fix="The fault is in this host. Reseat the card and its riser or cable; if the errors stay, replace them.",
        )
