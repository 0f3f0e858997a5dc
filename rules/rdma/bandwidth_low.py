from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import Link
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Scope, Unchecked, info, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.measured import PCIE_PAYLOAD_SHARE, Measurement
from hostcheck.rules.views.fabric.probed import FabricProbe, Nics, ProbedNic, Transfer
from hostcheck.rules.views.fabric.probed_speeds import Speeds
from hostcheck.rules.views.topology.data_direct import takes_data_direct
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.pcie_hops import PcieHop, PcieHops

_NEAR_CEILING = 0.75
_BRIDGE = 0x0604
_MOST_QUOTED = 4


@rule("rdma-bandwidth-low", scope="node", commands=("probe",))
def slow(
    measured: Measurement, hops: PcieHops, devices: Devices, host: Host, policy: Policy
) -> Iterator[Finding | Unchecked]:
    """`probe` measured less than 90% of a rail's line rate.

    A collective runs at the speed of its slowest rail. The finding says whether a PCIe link or the peer's port is the
    bottleneck. A PCIe link that is slow by design, as inside a ConnectX-8, is a note. Loopback does not test the cable.
    A rail that cannot be measured is not checked.

    With `--hosts`, a NIC is blamed only if it is slow with two partners, one of which is fast with another NIC. If most
    NICs are slow, they share one finding, and a NIC is blamed only below 70% of the others.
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
        "Probe both hosts in loopback. If they pass, the fault is in the network. "
        "Then check `hostcheck qos`, and run `hostcheck run --sample 10` during a probe."
        if far
        else "Look for ACS, the IOMMU, a small MTU or a degraded link with `hostcheck run`."
    )
    if not far and measured.memory != "host":
        fix += " If `hostcheck probe --host-memory` passes, the fault is between the NIC and the GPU."
    # A link cannot be slower than what was measured. A virtual machine can report such false rates.
    links = [pair for pair in _links_taken(measured, hops, devices, host) if gbps <= pair[0].gbps]
    link, hop = min(links, key=lambda pair: pair[0].gbps, default=(None, None))
    if link and hop and 0 < (ceiling := link.gbps * PCIE_PAYLOAD_SHARE) < enough:
        evidence.append(f"the PCIe link of {hop.lower.bdf} runs at {link}, which carries about {ceiling:.0f} Gb/s")
        if gbps >= ceiling * _NEAR_CEILING:
            what, scope = f"{what}: its PCIe link is the bottleneck", "node"
            if hop.expected.assuming(link).gbps > link.gbps:
                fix = f"Reseat the card: the link can do {hop.expected.value}."
            elif _is_in_a_slow_slot(hop, link, devices):
                fix = "Use a faster slot."
            else:
                fix = "Nothing to do. The board is designed this way."
                if measured.memory == "host" and not all(gpu.lacks_gpudirect for gpu in devices.gpus):
                    fix += " Traffic to GPU memory may bypass this link. To test that, use a perftest with GPU support."
                yield info(measured, what, evidence=evidence, fix=fix, scope=scope)
                return
    elif far and far.gbps and far.gbps * _NEAR_CEILING <= gbps and far.gbps < enough:
        evidence.append(f"{far} runs at {far.gbps:g} Gb/s")
        what, fix = f"{what}: the peer's port is the bottleneck", f"Check {far.host} with `hostcheck run`."
    yield warning(measured, what, evidence=evidence, fix=fix, scope=scope)


@slow.also("probe --hosts")
def slow_among_hosts(probe: FabricProbe) -> Iterator[Finding | Unchecked]:
    speeds = probe.speeds
    for nic in probe.nics:
        if speeds.best((nic, "sends")) is None or speeds.best((nic, "receives")) is None:
            yield Unchecked((nic.host, nic.name), str(nic), "the NIC has no working partner to measure it with")
        yield from _slow_nic(nic, speeds)
    if speeds.transfers and speeds.typical_share < speeds.least_share:
        yield warning(
            Nics(probe.nics, are_only_affected=True),
            f"most pairs carry only about {speeds.typical_share:.0%} of what their ports and PCIe links allow",
            evidence=speeds.transfers[:_MOST_QUOTED],
            fix="Look for a setting that all hosts share, with `hostcheck run`. If `hostcheck probe --loopback` is "
            "fast on a host, the limit is in the network.",
            kind="most-pairs",
        )
    by_rail: dict[int, list[Transfer]] = {}
    for transfer in filter(speeds.is_undecided, speeds.unexplained()):
        by_rail.setdefault(transfer.source.rail, []).append(transfer)
    for transfers in by_rail.values():
        nics = dict.fromkeys(nic for transfer in transfers for nic in (transfer.source, transfer.target))
        yield warning(
            Nics(list(nics), are_only_affected=True),
            "these NICs are slow with each other, and no fast partner could show which of them is at fault",
            evidence=transfers[:_MOST_QUOTED],
            fix="Probe again with more hosts, or run `hostcheck probe --loopback` on each of these.",
            kind="pair",
        )
    if passing := [transfer for transfer in speeds.unexplained() if not speeds.is_undecided(transfer)]:
        yield info(
            Nics([transfer.source for transfer in passing], are_only_affected=True),
            "some pairs were slow, although each of their NICs was fast with another partner",
            evidence=passing[:_MOST_QUOTED],
            fix="These pairs may have shared an uplink. If they are slow again, check the links between them.",
            kind="shared-path",
        )


def _slow_nic(nic: ProbedNic, speeds: Speeds) -> Iterator[Finding]:
    sides = [side for side in speeds.sides_of(nic) if speeds.is_to_blame(side)]
    if not sides:
        return
    share = max(speeds.best(side) or 0 for side in sides) / speeds.ceiling(nic)
    evidence = [str(transfer) for side in sides for transfer in speeds.of_side(side)][:_MOST_QUOTED]
    evidence.append(f"the other NICs carry about {speeds.typical_share * speeds.ceiling(nic):.4g} Gb/s")
    if nic.gbps < speeds.ceiling(nic):
        evidence.append(f"its port and PCIe links allow only {nic.gbps:.4g} Gb/s")
    directions = " and ".join(direction for _, direction in sides)
    yield warning(
        Nics([nic]),
        f"it {directions} at {share / speeds.typical_share:.0%} of the other NICs' speed, which slows every collective",
        evidence=evidence,
        fix=f"Run `hostcheck run` and `hostcheck probe --loopback` on {nic.host}. If both pass, check the NIC's cable "
        "and switch port.",
        scope="node",
    )


def _links_taken(measured: Measurement, hops: PcieHops, devices: Devices, host: Host) -> Iterator[tuple[Link, PcieHop]]:
    """Yield the PCIe links that the measured traffic crossed.

    Traffic to a GPU turns at the switch that the GPU shares with the NIC. Data direct bypasses the NIC's links.
    """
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
    """Tell whether the hop is the NIC's own link and a better slot would speed it up. Grace's NICs have no slot."""
    is_own = hop.lower.class_id.or_none() != _BRIDGE and not hop.gpu
    return is_own and not hop.is_inside_nic and not devices.on_grace and hop.lower.max_link.assuming(link) != link
