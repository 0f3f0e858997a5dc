from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import Link
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Scope, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.measured import Measurement
from hostcheck.rules.views.topology.data_direct import takes_data_direct
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops

_PCIE_PAYLOAD_SHARE = 0.9  # what headers leave of packets with 256 bytes of payload
_NEAR_CEILING = 0.75
_BRIDGE = 0x0604


@rule("rdma-bandwidth-low", scope="node", commands=("probe",))
def slow(
    measured: Measurement, hops: PcieHops, devices: Devices, host: Host, policy: Policy
) -> Iterator[Finding | Unchecked]:
    """`probe` measured less than 90% of a rail's line rate.

    A collective runs at the pace of its slowest rail. The finding says when a PCIe link or the peer's port is the
    ceiling. A link that is built so, as the uplink of the switch inside a ConnectX-8, is a note. Loopback never
    reaches the cable, so it tests only this host. A rail that could not be measured is unchecked.
    """
    if measured.is_unreachable:
        raise NotApplicable
    if measured.gbps is None:
        raise Unseen(str(measured), measured.failure)
    gbps, line_rate, far = measured.gbps, measured.rail.gbps.value, measured.far_end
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
    # A link that is slower than what was measured is made up, as in a virtual machine.
    links = [pair for pair in _links_taken(measured, hops, devices, host) if gbps <= pair[0].gbps]
    link, hop = min(links, key=lambda pair: pair[0].gbps, default=(None, None))
    if link and hop and 0 < (ceiling := link.gbps * _PCIE_PAYLOAD_SHARE) < enough:
        evidence.append(f"the PCIe link of {hop.lower.bdf} runs at {link}, which carries about {ceiling:.0f} Gb/s")
        if gbps >= ceiling * _NEAR_CEILING:
            what, scope = f"{what}: its PCIe link is the ceiling", "node"
            if hop.expected.assuming(link).gbps > link.gbps:
                fix = f"Reseat the card: the link can do {hop.expected.value}."
            elif _is_in_a_slow_slot(hop, link, devices):
                fix = "Use a faster slot."
            else:
                fix = "Nothing: the board is built so."
                if measured.memory == "host" and not all(gpu.lacks_gpudirect for gpu in devices.gpus):
                    fix += " A GPU's memory may be reached without this link: probe with a perftest built for it."
                yield info(measured, what, evidence=evidence, fix=fix, scope=scope)
                return
    elif far and far.gbps and far.gbps * _NEAR_CEILING <= gbps and far.gbps < enough:
        evidence.append(f"{far} runs at {far.gbps:g} Gb/s")
        what, fix = f"{what}: the peer's port is the ceiling", f"Check {far.host} with `hostcheck run`."
    yield warning(measured, what, evidence=evidence, fix=fix, scope=scope)


def _links_taken(measured: Measurement, hops: PcieHops, devices: Devices, host: Host) -> Iterator[tuple[Link, PcieHop]]:
    """Traffic to a GPU turns at the switch that it shares with the NIC. By data direct it takes none of the NIC's."""
    nic = measured.rail.nic
    gpu = next((gpu for gpu in devices.gpus if str(gpu) == measured.memory), None)
    if gpu and takes_data_direct(nic, gpu, host.pci.assuming({})):
        return
    of_nic, of_gpu = hops.above(nic), hops.above(gpu) if gpu and not devices.on_grace else []
    shared = {hop.lower.bdf for hop in of_nic} & {hop.lower.bdf for hop in of_gpu}
    for hop in (*of_nic, *of_gpu):
        if hop.lower.bdf in shared or not (link := hop.lower.link.or_none()):
            continue
        if not hop.gpu:
            yield link, hop
        elif hop.expected.known:  # the GPU was idle when its link was read, and had slowed it
            yield Link(hop.expected.value.speed, link.width), hop


def _is_in_a_slow_slot(hop: PcieHop, link: Link, devices: Devices) -> bool:
    """The NIC's own link, which it could run faster. Grace's NICs are on the board."""
    is_own = hop.lower.class_id.or_none() != _BRIDGE and not hop.gpu
    return is_own and not hop.is_inside_nic and not devices.on_grace and hop.lower.max_link.assuming(link) != link
