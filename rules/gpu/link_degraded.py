from collections import Counter
from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, info, shell, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import Devices, Gpu, unseen_devices
from hostcheck.rules.views.topology.gpu_links import GpuLinks, LinkedGpu

_SLOW_SHARE = 0.9
_ADVICE = (
    "Drain the node and power-cycle it to retrain the links. "
    "If that does not help, have the GPU or its bridge reseated."
)


@rule("gpu-link-degraded", scope="node", explained_by=["device-missing", "gpu-fabric-not-ready"])
def fewer_links(links: GpuLinks, devices: Devices, host: Host, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A GPU has fewer or slower NVLink or xGMI links than the other GPUs.

    Every collective waits for that GPU. With no link left, it falls back to PCIe.

    These are normal: links that are inactive on all cards (H100 PCIe uses 12 of 18), cards without a bridge, separate
    xGMI hives, MI250's indirect pairs, partitioned or MIG GPUs, and part of a V100 mesh in a VM or container.
    """
    yield from unseen_devices(devices.all_gpus_seen)
    # A lone GPU has no use for links, unless its number shows that the input leaves others out.
    if len(devices.gpus) < 2 and not any(gpu.number for gpu in devices.gpus):
        raise NotApplicable
    yield from (unchecked(gpu, why) for gpu, why in links.unseen)
    if not any(each.active or each.is_module for each in links.counted):
        raise NotApplicable
    findings = [*_cut_off(links, devices), *_short_of_links(links), *_inactive_on_lone_module(links, devices, host)]
    if findings and links.is_switched and host.clock.is_booting(policy.thresholds.boot_grace_seconds):
        yield Unchecked((), "NVLink", "the fabric may still be training, so soon after boot")
    else:
        for finding in findings:
            # A GPU's links are down while it is being reset, so one answer must not drain the node.
            drains = policy.drains_for(finding._replace(rule=fewer_links.id, scope=fewer_links.scope))
            yield finding._replace(confirm_after=0) if drains else finding


def _cut_off(links: GpuLinks, devices: Devices) -> Iterator[Finding]:
    linked = [each for each in links.counted if each.active]
    # Bridges and boards join 2, 4, 8 or 16 GPUs, so a group of any other size has lost one.
    has_gap = len(links.counted) in (4, 8, 16) and any(len(group).bit_count() > 1 for group in links.groups)
    for each in links.counted:
        if each.active:
            continue
        evidence = [each.evidence, *(sibling.evidence for sibling in linked[:1])]
        if each.is_module and each.gpu.is_amd and not has_gap:
            require(devices.is_guest)
        if has_gap or (each.is_module and (linked or not devices.is_guest.value)):
            what = f"has no {links.kind} link, and reaches its peers over PCIe"
            yield critical(each.gpu, what, evidence=evidence, fix=_ADVICE, steps=[REBOOT], commands=_commands(each.gpu))
        elif any(sibling.gpu.model == each.gpu.model for sibling in linked):
            what = f"has no {links.kind} link, though other GPUs here do"
            yield info(each.gpu, what, evidence=evidence, fix="If this card is meant to have a bridge, reseat it.")


def _short_of_links(links: GpuLinks) -> Iterator[Finding]:
    families: dict[object, list[LinkedGpu]] = {}
    for each in links.counted:
        # Hives and bridges of different sizes may share a host.
        size = next((len(group) for group in links.groups if each.number in group), 0)
        if each.active and links.is_comparable:
            families.setdefault((each.gpu.model, size), []).append(each)
    for family in families.values():
        best = max(family, key=lambda each: each.active)
        short = sorted((each for each in family if each.active < best.active), key=lambda each: each.active)
        # A direct link has a GPU at each end, and is one fault.
        faults = [[each] for each in short] if links.is_switched else [short]
        for worst, *ends in filter(None, faults):
            yield warning(
                worst.gpu,
                f"has {worst.active} {links.kind} links, but the other GPUs have {best.active}, which slows "
                "collectives",
                evidence=[each.evidence for each in (worst, *ends, best)],
                fix=_ADVICE,
                steps=[REBOOT],
                commands=_commands(worst.gpu),
                affects=[each.gpu for each in ends],
            )


def _inactive_on_lone_module(links: GpuLinks, devices: Devices, host: Host) -> Iterator[Finding]:
    """Judge an input that shows only one GPU. All links of a GPU module are wired, so none should be inactive."""
    if len(devices.gpus) != 1:
        return
    for each in links.counted:
        state = host.nvidia.nvlinks.assuming({}).get(each.number)
        if each.is_module and state and state.rates and state.inactive:
            what = f"has {len(state.inactive)} inactive NVLink links"
            yield warning(
                each.gpu, what, evidence=[each.evidence], fix=_ADVICE, steps=[REBOOT], commands=_commands(each.gpu)
            )


@fewer_links.also()
def slow_links(links: GpuLinks, host: Host) -> Iterator[Finding]:
    """Compare each GPU's slowest link with the fastest link of the same GPU model."""
    nvlinks, rates = host.nvidia.nvlinks.assuming({}), []
    for each in links.counted:
        if each.number in nvlinks and (active := nvlinks[each.number].rates.values()):
            rates.append((each.gpu, min(active), max(active), "GB/s", "nvidia-smi nvlink -s"))
        elif (ports := host.amd.ports.get(each.number)) and ports.gbps:
            rates.append((each.gpu, ports.gbps, ports.gbps, "Gb/s", "amd-smi xgmi"))
    if not rates:
        raise NotApplicable
    for gpu, slowest, _, unit, origin in rates:
        best = max(fastest for other, _, fastest, _, _ in rates if other.model == gpu.model)
        if slowest < _SLOW_SHARE * best:
            what = f"has an {links.kind} link at {slowest:g} {unit}, but other links run at {best:g}"
            yield warning(
                gpu,
                what,
                evidence=[f"{origin}: {gpu}: {slowest:g} {unit}"],
                fix=_ADVICE,
                steps=[REBOOT],
                commands=_commands(gpu),
                kind="slow",
            )


@fewer_links.also()
def xgmi_ports_down(devices: Devices, host: Host) -> Iterator[Finding]:
    """Check the ports' current state, because KFD's topology dates from when the driver was loaded."""
    ports = [(gpu, host.amd.ports.get(gpu.details.number)) for gpu in devices.gpus if gpu.details]
    states = [(gpu, each.up, each.down) for gpu, each in ports if each and each.up is not None]
    if not states:
        raise NotApplicable
    best, tool = max(up for _, up, _ in states), next(each.tool for _, each in ports if each)
    if short := sorted(((gpu, up, down) for gpu, up, down in states if down and up < best), key=lambda each: each[1]):
        (worst, fewest, _), *ends = short
        yield warning(
            worst,
            f"has {fewest} xGMI ports up, but the other GPUs have {best}, which slows collectives",
            evidence=[f"{tool}: {gpu} has {up} ports up and {down} down" for gpu, up, down in short],
            fix=_ADVICE,
            steps=[REBOOT],
            commands=_commands(worst),
            affects=[gpu for gpu, _, _ in ends],
        )


@fewer_links.also()
def narrow_xgmi_pairs(links: GpuLinks, host: Host) -> Iterator[Finding]:
    """Compare the bandwidth of GPU pairs, but only if most pairs are equal. On MI250 they differ by design."""
    gpus = {each.number: each.gpu for each in links.counted}
    bandwidths = {}
    for (a, b), peer in host.amd.peers.assuming({}).items():
        is_counted = a < b and a in gpus and b in gpus
        if is_counted and peer.is_xgmi and peer.bandwidth:
            bandwidths[a, b] = peer.bandwidth
    if not bandwidths:
        raise NotApplicable
    usual, alike = Counter(bandwidths.values()).most_common(1)[0]
    narrow = {pair: each for pair, each in bandwidths.items() if each < _SLOW_SHARE * usual}
    if narrow and alike >= 0.75 * len(bandwidths):
        ends = Counter(number for pair in narrow for number in pair)
        worst, *others = (gpus[number] for number, count in ends.items() if count == max(ends.values()))
        yield warning(
            worst,
            f"has xGMI links of {min(narrow.values())} MB/s, but other links have {usual}",
            evidence=[
                f"{host.amd.peers.origin}: {gpus[a]} to {gpus[b]}: {each} MB/s" for (a, b), each in narrow.items()
            ],
            fix=_ADVICE,
            steps=[REBOOT],
            commands=_commands(worst),
            affects=others,
            kind="slow",
        )


def _commands(gpu: Gpu) -> Sequence[str]:
    if gpu.is_amd:
        return ["amd-smi xgmi", "dmesg | grep -i xgmi"]
    return [shell("nvidia-smi", "nvlink", "-e", "-i", gpu.bdf or gpu.number)]
