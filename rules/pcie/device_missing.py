from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.system import BOOTING
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical, shell, unchecked, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.paths import DISTANCE, Paths
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.topology.stray_nics import IN_A_CONTAINER, StrayNics

_POWER_CYCLE = (
    "Look for its address in the kernel log, then power-cycle the host. If it stays away, reseat or replace it."
)


@rule("device-missing", scope="node")
def gone(
    history: History, host: Host, devices: Devices, roles: Roles, placement: Placement
) -> Iterator[Finding | Unchecked]:
    """A GPU or fabric NIC is gone: seen before and now absent, without its driver, dead, or short of a count.

    Jobs fail, or run on fewer rails with no error. The loss is remembered across reboots, until the device is
    back or `hostcheck ack` accepts the change. Devices that only moved to other addresses are not flagged.
    A NIC whose RDMA device may have moved into a container's namespace is unchecked. Where no NIC beside the
    GPUs has ever had one, that may be meant, and is only a warning.
    """
    if not history.devices:
        raise NotApplicable
    tree = host.pci.value
    counts = {"gpu": len(devices.gpus), "nic": len(roles.fabric)}
    for seen in history.devices:
        who = Named(f"{seen.name} ({seen.bdf})", (seen.bdf,) if seen.kind == "gpu" else (seen.name, seen.bdf))
        is_short = counts[seen.kind] < sum(each.kind == seen.kind for each in history.devices)
        if is_short and not devices.all_gpus_seen.known:
            yield unchecked(who, devices.all_gpus_seen)
        elif is_short and (seen.bdf not in tree or (seen.kind == "gpu" and not tree[seen.bdf].is_gpu)):
            yield critical(
                who,
                "is gone from the PCI bus",
                evidence=[f"{host.pci.origin} no longer lists it, as it did at an earlier reading"],
                fix=f"{_POWER_CYCLE} If it was removed on purpose, run `hostcheck ack`.",
                affects=_stranded(placement) if seen.kind == "nic" else (),
            )


def _stranded(placement: Placement) -> list[Gpu]:
    """The GPUs that are farther from a NIC than others."""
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
            yield critical(end, "has fallen off the PCI bus", evidence=evidence, fix=_POWER_CYCLE)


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
                fix=f"Load its {'RDMA ' * driver.known}driver, or see why that failed:",
                commands=[f"dmesg | {shell('grep', '-F', end.bdf)}"],
                affects=_served_by(end, placement, paths) if isinstance(end, Nic) else (),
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
                Named("", (noun.replace(" ", "-").lower(),)),
                f"the host has {len(found)} {noun}, and the config expects {expected}",
                evidence=[f"found: {', '.join(str(device.bdf or device) for device in found) or 'none'}"],
                fix="Compare with a sibling host to find the missing address, then power-cycle the host.",
            )
