from collections.abc import Iterator

from hostcheck.collectors.nic.counters import AER_KINDS
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, critical, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.pcie_hops import PcieHop


@rule("pcie-errors", scope="node", explained_by=["device-missing"], is_event=True)
def rising(hop: PcieHop, growth: CounterGrowth, rails: Rails, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A PCIe link of a GPU or fabric NIC is logging errors.

    Each corrected error is a retransmission, and an uncorrected one can end a job. Both ends of the link are
    read, since either may count the other's errors. Unsupported requests, which drivers cause when they probe,
    are left out. Where the firmware handles AER, the kernel may count nothing; ConnectX on Ethernet also counts
    how often errors made it retrain its own link.
    """
    ends = [growth.of_pcie(device.bdf) for device in (hop.upper, hop.lower) if device]
    if not any(ends):
        yield Unchecked(hop.ids, hop.lower.bdf, "the kernel shows no AER counters")
    deltas = [delta for end in ends for delta in end.values()]
    yield from (unchecked(hop, delta) for delta in deltas if not delta.known)
    on_link = (rail for rail in rails.active if rail.nic.bdf == hop.lower.bdf)
    deltas += [delta for rail in on_link for delta in growth.of(rail, "pcie_recoveries")[:1]]
    risen = [delta.value for delta in deltas if delta.known and delta.value.raw]

    def count(name: str) -> int:
        return sum(delta.raw for delta in risen if name in (delta.name, delta.meaning.signal))

    uncorrected = count("fatal") + count("nonfatal") - count("nonfatal UnsupReq")
    corrected = max(count("correctable") - count("correctable NonFatalErr"), count("pcie_recoveries"))
    if uncorrected > 0 or corrected / growth.seconds * 60 > policy.thresholds.pcie_correctable_per_minute:
        yield (critical if count("fatal") else warning)(
            hop,
            f"the PCIe link logged {corrected:,} corrected and {uncorrected:,} uncorrected errors",
            evidence=[delta for delta in risen if delta.name not in AER_KINDS] or risen,
            fix="The fault is in this host. Reseat the card and its riser or cable; if the errors stay, replace them.",
        )
