from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.jobs import LAUNCHERS
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Named, Unchecked, Verdict, critical, shell, unchecked
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.devices import PASS_THROUGH_DRIVERS, Devices, Gpu, Nic
from hostcheck.rules.views.roles import Roles

_POWER_CYCLE = (
    "Look for its address in the kernel log, then power-cycle the host. If it stays away, reseat or replace it."
)


@rule("device-missing", scope="node")
def gone(history: History, host: Host, devices: Devices, roles: Roles) -> Iterator[Verdict]:
    """A GPU or fabric NIC is gone: seen before and now absent, without its driver, dead, or short of a count.

    Jobs fail, or run on fewer rails with no error. The loss is remembered across reboots, until the device is
    back or `hostcheck ack` accepts the change. Devices that only moved to other addresses are not flagged.
    A NIC whose RDMA device may have moved into a container's namespace is unchecked.
    """
    if not history.devices:
        raise NotApplicable
    tree = host.pci.value
    now = {"gpu": {gpu.bdf for gpu in devices.gpus}, "nic": {nic.bdf for nic in devices.nics}}
    counts = {"gpu": len(devices.gpus), "nic": len(roles.fabric)}
    for seen in history.devices:
        who = Named(f"{seen.name} ({seen.bdf})", (seen.bdf,) if seen.kind == "gpu" else (seen.name, seen.bdf))
        if seen.bdf in now[seen.kind] or counts[seen.kind] >= sum(each.kind == seen.kind for each in history.devices):
            continue
        device, complete = tree.get(seen.bdf), devices.all_gpus_seen if seen.kind == "gpu" else devices.all_nics_seen
        if not complete.known:
            yield unchecked(who, complete)
        elif device is None or seen.kind == "gpu":
            evidence = [f"{host.pci.origin} no longer lists it, as it did at an earlier reading"]
            fix = f"{_POWER_CYCLE} If it was removed on purpose, run `hostcheck ack`."
            yield critical(who, "is gone from the PCI bus", evidence=evidence, fix=fix)
        elif device.driver.get() in PASS_THROUGH_DRIVERS:
            continue
        elif device.driver.known and host.processes.runs("kubelet", *LAUNCHERS - {"slurmd"}).get(True):
            yield Unchecked(who.ids, seen.name, "its RDMA device may be in a container's namespace")
        else:
            evidence = [f"{host.rdma.origin} listed it at an earlier reading", str(device.driver)]
            fix = "Look for its address in the kernel log, and reload the NIC's driver."
            yield critical(who, "is on the PCI bus, but its RDMA device is gone", evidence=evidence, fix=fix)


@gone.also()
def dead_or_driverless(
    host: Host, devices: Devices, roles: Roles, history: History, policy: Policy
) -> Iterator[Verdict]:
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    claimed = {nic.bdf for nic in devices.nics} | {seen.bdf for seen in history.devices}
    models = {nic.model for nic in roles.fabric}
    strays = (Nic(bdf, bdf, device, None) for bdf, device in host.pci.value.items() if bdf not in claimed)
    ends += [nic for nic in strays if nic.pci and nic.pci.driver.absent and nic.model in models and nic.bdf]
    is_booting = host.clock.uptime.get(float("inf")) < policy.thresholds.boot_grace_seconds
    if not ends:
        devices.require_gpus()
    for end in ends:
        if not (device := end.pci) or device.physical_function:
            continue
        if device.responds.get() is False:
            evidence = [f"{device.responds.origin} reads as all ones"]
            yield critical(end, "has fallen off the PCI bus", evidence=evidence, fix=_POWER_CYCLE)
        elif device.driver.absent and is_booting:
            yield Unchecked(end.ids, device.driver.origin, "the host has only just booted")
        elif device.driver.absent:
            yield critical(
                end,
                "is on the PCI bus, but no driver is bound to it",
                evidence=[device.driver],
                fix="Install or load its driver, and see why it did not bind:",
                commands=[f"dmesg | {shell('grep', '-F', device.bdf)}"],
            )
        elif not device.driver.known or not (device.responds.known or device.suspended):
            yield unchecked(end, device.responds if device.driver.known else device.driver)


@gone.also()
def short_of_count(devices: Devices, roles: Roles, policy: Policy) -> Iterator[Verdict]:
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
