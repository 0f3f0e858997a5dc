from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.collectors.names import fold, unfold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical, info, shell, unchecked, warning
from hostcheck.rules.history import History, SeenDevice
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.gpu_health import has_switched_baseboard
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.paths import DISTANCE, Paths
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles, is_named_in
from hostcheck.rules.views.topology.stray_nics import IN_A_CONTAINER, StrayNics

_POWER_CYCLE = (
    "Look for its address in the kernel log, then power-cycle the host. If it is still missing, reseat or replace it."
)
_COMPARE = "Compare with an identical host to find the missing address, then power-cycle the host."
_BASEBOARD_SIZES = (8, 16)
_DIGITS = "0123456789"  # importing `string` compiles a pattern


@rule("device-missing", scope="node")
def gone(
    history: History, host: Host, devices: Devices, roles: Roles, placement: Placement
) -> Iterator[Finding | Unchecked]:
    """A GPU or fabric NIC has disappeared, does not respond, or has no driver.

    Jobs fail, or silently use fewer rails. The finding survives reboots, until the device returns or you run `hostcheck
    ack device-missing`.

    Even a first run expects the configured counts, 8 or 16 GPUs on an NVSwitch or xGMI baseboard, and the NICs named in
    the config or `NCCL_IB_HCA`. That variable, or a range of names in the config, may be written for other hosts. A NIC
    that is missing from such a list is an alarm only if some GPUs have fewer or farther NICs than others.

    A device that only moved to another address is not flagged. A NIC that may be inside a container is not checked. If
    no NIC next to the GPUs ever had an RDMA device, that may be intended, and is only a warning.
    """
    if not history.devices:
        raise NotApplicable
    tree = host.pci.value
    counts = {"gpu": len(devices.gpus), "nic": len(roles.fabric)}
    for kind, noun in (("gpu", "GPUs"), ("nic", "fabric NICs")):
        before = [seen for seen in history.devices if seen.kind == kind]
        short_by = len(before) - counts[kind]
        if short_by <= 0:
            continue
        if not devices.all_gpus_seen.known:
            yield from (unchecked(_named(seen), devices.all_gpus_seen) for seen in before)
            continue
        away = [seen for seen in before if seen.bdf not in tree or (kind == "gpu" and not tree[seen.bdf].is_gpu)]
        affected = _stranded(placement) if kind == "nic" else []
        if len(away) > short_by:
            yield critical(
                _all(noun),
                f"the host has {counts[kind]} {noun}, but had {len(before)} before",
                evidence=["the PCI buses were renumbered, so the addresses do not tell which is gone"],
                fix=f"{_COMPARE} {_if_meant()}",
                steps=[REBOOT],
                affects=affected,
            )
            return  # Without its GPU a NIC is no longer fabric, and no address tells that from a second loss.
        for seen in away:
            yield critical(
                _named(seen),
                "is gone from the PCI bus",
                evidence=[f"{host.pci.origin} listed it at an earlier reading, but no longer does"],
                fix=f"{_POWER_CYCLE} {_if_meant('--device', seen.bdf)}",
                steps=[REBOOT],
                affects=affected,
            )


def _if_meant(*options: str) -> str:
    return f"If it was removed on purpose, run `{shell('hostcheck', 'ack', 'device-missing', *options)}`."


def _named(seen: SeenDevice) -> Named:
    return Named(f"{seen.name} ({seen.bdf})", (seen.bdf,) if seen.kind == "gpu" else (seen.name, seen.bdf))


def _all(noun: str) -> Named:
    return Named("", (noun.replace(" ", "-").lower(),))


def _stranded(placement: Placement) -> list[Gpu]:
    """Return the GPUs that are farther from a NIC than the others."""
    distances = [DISTANCE[placed.path.assuming("SYS")] for placed in placement.gpus]
    return [placed.gpu for placed, distance in zip(placement.gpus, distances, strict=True) if distance > min(distances)]


@gone.also()
def dead(devices: Devices, roles: Roles) -> Iterator[Finding | Unchecked]:
    if not roles.fabric:
        devices.require_gpus()
    yield from unseen_devices(devices.all_gpus_seen)
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    for end in ends:
        device = end.pci
        if device and not device.responds.known and not device.suspended:
            yield unchecked(end, device.responds)
        elif device and not device.responds.assuming(True):
            evidence = [f"{device.responds.origin} reads as all ones"]
            yield critical(end, "has fallen off the PCI bus", evidence=evidence, fix=_POWER_CYCLE, steps=[REBOOT])


@gone.also()
def driverless(
    host: Host,
    devices: Devices,
    roles: Roles,
    strays: StrayNics,
    placement: Placement,
    paths: Paths,
    history: History,
    policy: Policy,
) -> Iterator[Finding | Unchecked]:
    yield from (Unchecked(nic.ids, str(nic), IN_A_CONTAINER) for nic in strays.moved)
    stranded, remembered = _stranded(placement), {seen.bdf for seen in history.devices}
    ends: list[Gpu | Nic] = list(devices.gpus)
    # A card that has its driver, and was never a rail, matters only where a GPU lacks one.
    for nic in strays.lost:
        has_no_driver = nic.pci and nic.pci.driver.absent
        if stranded or has_no_driver or nic.bdf in remembered:
            ends.append(nic)
    idle = {nic.bdf for nic in roles.idle} - {end.bdf for end in ends}
    ends += [nic for nic in strays.lost if nic.bdf in idle]
    if not ends:
        raise NotApplicable
    for end in ends:
        driver = end.pci.driver if end.pci else pci_of(end).map(str)
        if driver.known and isinstance(end, Gpu):
            continue
        if not driver.known and not driver.absent:
            yield unchecked(end, driver)
        elif host.clock.is_booting(policy.thresholds.boot_grace_seconds):
            yield Unchecked(end.ids, driver.origin, BOOTING)
        else:
            yield (warning if end.bdf in idle else critical)(
                end,
                f"is on the PCI bus, but has no {'RDMA device' if driver.known else 'driver'}",
                evidence=[driver],
                fix=f"Load its {'RDMA driver' if driver.known else 'driver'}, or see why that failed:",
                commands=[f"dmesg | {shell('grep', '-F', end.bdf)}"],
                affects=_served_by(end, placement, paths) if isinstance(end, Nic) else (),
                kind="no-driver",
            )


def _served_by(nic: Nic, placement: Placement, paths: Paths) -> list[Gpu]:
    return [each.gpu for each in placement.gpus if paths.distance(each.gpu, nic) <= DISTANCE[each.path.assuming("SYS")]]


@gone.also()
def short_of_count(devices: Devices, roles: Roles, policy: Policy) -> Iterator[Finding | Unchecked]:
    if policy.expected_gpus is None and policy.expected_fabric_nics is None:
        raise NotApplicable
    for noun, expected, found, complete in (
        ("GPUs", policy.expected_gpus, devices.gpus, devices.all_gpus_seen),
        ("fabric NICs", policy.expected_fabric_nics, roles.fabric, devices.all_nics_seen),
    ):
        if expected is not None and len(found) < expected:
            if not complete.known:
                yield unchecked(HOST, complete)
                continue
            yield critical(
                _all(noun),
                f"the host has {len(found)} {noun}, but the config expects {expected}",
                evidence=[f"found: {', '.join(str(device.bdf or device) for device in found) or 'none'}"],
                fix=_COMPARE,
                steps=[REBOOT],
                kind="expected",
            )


@gone.also()
def short_baseboard(
    host: Host, devices: Devices, links: GpuLinks, history: History, policy: Policy
) -> Iterator[Finding]:
    count = len(devices.gpus)
    is_told = policy.expected_gpus is not None or sum(seen.kind == "gpu" for seen in history.devices) > count
    # A guest is given a part of a baseboard.
    is_whole_machine = devices.is_guest.or_none() is False and devices.all_gpus_seen.known and host.pci.known
    # AMD's modules also come in fours.
    is_xgmi = links.kind == "xGMI" and count > 4 and any(each.is_module for each in links.counted)
    if is_told or not is_whole_machine or not (is_xgmi or has_switched_baseboard(host, devices)):
        raise NotApplicable
    if count > 2 and count not in _BASEBOARD_SIZES and count < _BASEBOARD_SIZES[-1]:
        full = next(size for size in _BASEBOARD_SIZES if size > count)
        yield critical(
            _all("GPUs"),
            f"the {'xGMI' if is_xgmi else 'NVSwitch'} baseboard holds {full} GPUs, but only {count} are on the PCI bus",
            evidence=[f"found: {fold(gpu.bdf or str(gpu) for gpu in devices.gpus)}"],
            fix=f"{_COMPARE} If a GPU is still missing, repair the baseboard. "
            f"To accept the loss, set [expect] gpus = {count}.",
            steps=[REBOOT],
            kind="baseboard",
        )


@gone.also()
def named_and_absent(
    host: Host, devices: Devices, placement: Placement, strays: StrayNics, history: History, policy: Policy
) -> Iterator[Finding | Unchecked]:
    # In a container, or with a card that has no RDMA device, a name may be absent while its NIC is not.
    if not host.has_rdma_sysfs or not devices.nics or strays.moved or strays.lost:
        raise NotApplicable
    remembered = {seen.name for seen in history.devices} | {seen.bdf for seen in history.devices}
    listed = parse_name_list(host.nccl.settings.map(lambda settings: settings.text("NCCL_IB_HCA")).or_none())
    stems = {nic.name.rstrip(_DIGITS) for nic in devices.nics}
    in_list = [name for name, _ in listed.entries if listed.names(name) and name[-1] in _DIGITS]
    in_list = [name for name in in_list if name.rstrip(_DIGITS) in stems and name not in host.netdevs]
    in_config = [name for pattern in policy.fabric_nics for name in unfold(pattern)]
    spelled_out = {name for pattern in policy.fabric_nics if "[" not in pattern for name in unfold(pattern)}
    worse_off = _stranded(placement) or _crowded(placement)
    for where, names in (("[nics] fabric in the config", in_config), ("NCCL_IB_HCA", in_list)):
        absent = []
        for name in dict.fromkeys(names):
            is_known = name in remembered or name in host.netdevs
            if not is_known and not any(is_named_in(nic, [name]) for nic in devices.nics):
                absent.append(name)
        # If no name matches, the list was written for another kind of host.
        if len(absent) == len(set(names)):
            continue
        if host.clock.is_booting(policy.thresholds.boot_grace_seconds):
            yield from (Unchecked((name,), name, BOOTING) for name in absent)
            continue
        for name in absent:
            yield (critical if worse_off or name in spelled_out else info)(
                Named(name, (name,)),
                f"is named in {where}, but does not exist on this host",
                evidence=[f"{host.rdma.origin} has {fold(nic.name for nic in devices.nics)}"],
                fix=f"If this host should have that NIC, it has dropped off the PCI bus. {_COMPARE}",
                steps=[REBOOT],
                affects=worse_off,
                kind="named",
            )
        remembered |= set(absent)
    raise NotApplicable


def _crowded(placement: Placement) -> list[Gpu]:
    """Return the GPUs that share their NICs with more GPUs than the others do."""
    loads = [(max(1, len(gpus) / len(nics)), gpus) for nics, gpus in placement.groups().items()]
    least = min((load for load, _ in loads), default=0)
    return [placed.gpu for load, gpus in loads if load > least for placed in gpus]
