from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Unchecked, unchecked, warning
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.roles import Roles


@rule("numa-unknown", scope="node", explained_by=["topology-hidden"])
def no_affinity(host: Host, devices: Devices, roles: Roles, paths: Paths) -> Iterator[Finding | Unchecked]:
    """The firmware does not say which of several NUMA nodes a GPU or NIC is on.

    Schedulers and NCCL then cannot keep a rank, its memory and its NIC on one socket.
    """
    devices.require_gpus()
    yield from unseen_devices(devices.all_gpus_seen)
    if sum(bool(node.cpus.value) for node in host.numa.value.values()) < 2:
        raise NotApplicable
    lost = []
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    for end in ends:
        place = paths.place(end)
        node = place.numa_node if place else pci_of(end).map(lambda _: 0)
        if not node.known:
            yield unchecked(end, node)
        elif node.value < 0:
            lost.append((end, node))
    if lost:
        where = "Give the virtual machine's devices a NUMA node." if devices.is_guest.or_none() else "Update the BIOS."
        yield warning(
            HOST,
            f"there is no NUMA node for {len(lost)} of the {len(ends)} GPUs and NICs, so ranks cannot be placed "
            "near them",
            evidence=[node for _, node in lost[:2]],
            fix=f"{where} Until then, write each device's real NUMA node to its numa_node file at boot.",
            affects=[end for end, _ in lost],
        )
