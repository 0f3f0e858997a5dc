from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Scope, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.measured import Measurement
from hostcheck.rules.views.topology.pcie_hops import PcieHops

_PCIE_PAYLOAD_SHARE = 0.9  # what headers leave of packets with 256 bytes of payload
_NEAR_CEILING = 0.75


@rule("rdma-bandwidth-low", scope="node", commands=("probe",))
def slow(measured: Measurement, hops: PcieHops, policy: Policy) -> Iterator[Finding | Unchecked]:
    """`probe` measured less than 90% of a rail's line rate.

    A collective runs at the pace of its slowest rail. The finding says when a PCIe link or the peer's port is the
    ceiling. Loopback never reaches the cable, so it tests only this host. A rail that could not be measured is
    unchecked.
    """
    if measured.is_unreachable:
        raise NotApplicable
    if measured.gbps is None:
        raise Unseen(str(measured), measured.failure)
    gbps, line_rate, far = measured.gbps, measured.rail.port.gbps.value, measured.far_end
    enough = line_rate * policy.thresholds.bandwidth_share
    if gbps >= enough:
        return
    what = f"it carries less than {policy.thresholds.bandwidth_share:.0%} of its line rate"
    way = f"to {far}" if far else "in loopback"
    evidence = [f"{gbps:.4g} of {line_rate:g} Gb/s {way}, from {measured.memory} memory", measured.command]
    scope: Scope = "network" if far else "node"
    fix = (
        "Probe both hosts in loopback. If they pass, the fault is between them: look at `hostcheck qos`, and at the "
        "counters that `hostcheck run --sample 10` takes during a probe."
        if far
        else "Look for ACS, the IOMMU, a small MTU or a degraded link with `hostcheck run`."
    )
    if not far and measured.memory != "host":
        fix += " If `hostcheck probe --host-memory` passes, the fault is between the NIC and the GPU."
    above = [hop for hop in hops.all if any(end.ids == measured.ids for end in hop.ends)]
    links = [(hop.lower.link.value, hop) for hop in above if hop.lower.link.known]
    link, hop = min(links, key=lambda pair: pair[0].gbps, default=(None, None))
    if link and hop and 0 < (ceiling := link.gbps * _PCIE_PAYLOAD_SHARE) < enough:
        evidence.append(f"the PCIe link of {hop.lower.bdf} runs at {link}, which carries about {ceiling:.0f} Gb/s")
        if gbps >= ceiling * _NEAR_CEILING:
            what, scope = f"{what}: its PCIe link is the ceiling", "node"
            is_degraded = hop.expected.assuming(link).gbps > link.gbps
            fix = f"Reseat the card: the link can do {hop.expected.or_none()}." if is_degraded else "Use a faster slot."
    elif far and far.gbps and far.gbps * _NEAR_CEILING <= gbps and far.gbps < enough:
        evidence.append(f"{far} runs at {far.gbps:g} Gb/s")
        what, fix = f"{what}: the peer's port is the ceiling", f"Check {far.host} with `hostcheck run`."
    yield warning(measured, what, evidence=evidence, fix=fix, scope=scope)
