"""The PCIe links between each GPU or fabric NIC and its root."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import AMD, MELLANOX, Link, PciDevice, PciTree
from hostcheck.collectors.names import fold
from hostcheck.rules.finding import Ref, Unchecked, unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, pci_of, unseen_devices
from hostcheck.rules.views.topology.roles import Roles

_AMD_BRIDGE_VENDORS = (AMD, 0x1022)


class PcieHop(NamedTuple):
    """A link. The step inside a switch, from its upstream port to a downstream port, is none."""

    upper: PciDevice | None  # None for a device on a root bus
    lower: PciDevice
    ends: tuple[Gpu | Nic, ...]  # the devices whose traffic takes it

    @property
    def expected(self) -> Fact[Link]:
        """The speed and width that both ends of the link support."""
        limits = [device.max_link for device in (self.lower, self.upper) if device]
        return derive(
            self.lower.bdf,
            lambda: Link(min(limit.value.speed for limit in limits), min(limit.value.width for limit in limits)),
        )

    @property
    def gpu(self) -> Gpu | None:
        """The GPU whose own link this is. An AMD GPU's link is above the bridges in its package."""
        (end, *others) = self.ends
        is_own = self.lower.bdf == end.bdf or is_in_gpu_package(self.lower)
        return end if isinstance(end, Gpu) and is_own and not others else None

    @property
    def is_inside_nic(self) -> bool:
        """True for the link between a ConnectX or BlueField and its built-in switch, which is not a slot."""
        return self.upper is not None and self.upper.vendor.or_none() == self.lower.vendor.or_none() == MELLANOX

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*(name for end in self.ends for name in end.ids), self.lower.bdf)))

    @property
    def is_above_switch(self) -> bool:
        """True if this is the uplink of a switch or riser, and not the link of a GPU or NIC itself."""
        functions = {bdf for end in self.ends for bdf in (end.bdf, end.pci and end.pci.physical_function)}
        return not self.gpu and self.lower.bdf not in functions

    @property
    def refs(self) -> tuple[Ref, ...]:
        """The devices below a switch are only affected by a fault of its uplink."""
        is_above_switch = self.is_above_switch
        return tuple(Ref("device", name, is_above_switch and name != self.lower.bdf) for name in self.ids)

    def __str__(self) -> str:
        names = fold(map(str, self.ends))
        return f"switch {self.lower.bdf} (above {names.replace(', ', ' and ')})" if self.is_above_switch else names


def is_in_gpu_package(bridge: PciDevice) -> bool:
    return bool(bridge.bridges) and bridge.vendor.or_none() in _AMD_BRIDGE_VENDORS


class PcieHops(NamedTuple):
    """Every PCIe link that a GPU's or a fabric NIC's traffic takes."""

    all: tuple[PcieHop, ...]
    by_end: Mapping[str, list[PcieHop]]

    def above(self, device: Gpu | Nic) -> list[PcieHop]:
        """Return the links above a device, from the root down."""
        return self.by_end.get(str(device), [])


@view
def hops(host: Host, devices: Devices, roles: Roles) -> PcieHops:
    tree = host.pci.assuming({})
    found: dict[str, PcieHop] = {}
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    for end in ends:
        if not end.pci:
            continue
        for upper, lower in _links(tree, end.pci):
            hop = found.get(lower.card, PcieHop(upper, lower, ()))
            found[lower.card] = hop._replace(ends=(*hop.ends, end))
    ordered = sorted(found.values(), key=lambda hop: (hop.lower.root, *hop.lower.bridges))
    by_end: dict[str, list[PcieHop]] = {}
    for hop in ordered:
        for end in hop.ends:
            by_end.setdefault(str(end), []).append(hop)
    return PcieHops(tuple(ordered), by_end)


def _links(tree: PciTree, device: PciDevice) -> Iterator[tuple[PciDevice | None, PciDevice]]:
    device = tree.get(device.physical_function or "", device)
    chain = [*(tree.get(bdf, PciDevice(bdf, device.root, ())) for bdf in device.bridges), device]
    if len(chain) % 2:
        yield None, chain.pop(0)
    yield from zip(chain[::2], chain[1::2], strict=True)


@subjects
def each_hop(devices: Devices, roles: Roles, hops: PcieHops) -> Iterator[PcieHop | Unchecked]:
    yield from unseen_devices(devices.all_gpus_seen)
    yield from unseen_devices(devices.all_nics_seen)
    ends: list[Gpu | Nic] = [*devices.gpus, *roles.fabric]
    yield from (unchecked(end, pci_of(end)) for end in ends if not end.pci)
    yield from hops.all
