"""The GPUs and NICs, from whichever sources show them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown, any_holds, require
from hostcheck.collectors.gpu.records import VendorGpu, VendorView
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import AMD, MELLANOX, NOT_GIVEN, NVIDIA, PciDevice, PciTree, card_of
from hostcheck.collectors.nic.drivers import family_of
from hostcheck.collectors.nic.rdma_records import RdmaDevice, RdmaPort
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view

DISPLAY_CLASS = 0x0300
_GRACE_GPUS = (0x2342, 0x2345, 0x2348, 0x2941, 0x31C2)  # GH200, GB200 and GB300, as Linux's nvgrace-gpu has them
PASS_THROUGH_DRIVERS = ("vfio-pci", "pci-stub")
_MANAGEMENT_MODELS = (0x1015, 0x101F)  # ConnectX-4 Lx and ConnectX-6 Lx


class Gpu(NamedTuple):
    """A physical GPU: its place on the PCI bus, and what its vendor's driver says of it."""

    number: int
    bdf: str | None
    is_amd: bool
    pci: PciDevice | None
    details: VendorGpu | None

    @property
    def numa_node(self) -> int | None:
        if self.pci and self.pci.numa_node.assuming(-1) >= 0:
            return self.pci.numa_node.value
        return self.details.numa_node if self.details else None

    @property
    def model(self) -> str | None:
        return (self.details and self.details.model) or (self.pci and self.pci.model) or None

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.bdf or str(self),)

    def __str__(self) -> str:
        return f"GPU{self.number}"


class Nic(NamedTuple):
    """An RDMA device, or a card that should have one."""

    name: str
    bdf: str | None
    pci: PciDevice | None
    rdma: RdmaDevice | None  # None where the input shows only a topology
    ports: tuple[RdmaPort, ...] = ()  # without representors

    @property
    def model(self) -> object:
        """Equal for NICs of one model; None if nothing tells."""
        if self.pci and (self.pci.device.known or self.pci.is_from_sysfs):
            return self.pci.device.or_none()
        return (self.pci and self.pci.model) or (self.rdma and self.rdma.board.or_none()) or None

    @property
    def is_software(self) -> bool:
        """Soft-RoCE or Soft-iWARP, which someone has set up on an ordinary NIC."""
        return self.rdma is not None and self.rdma.driver in ("rxe", "siw")

    @property
    def is_efa(self) -> bool:
        return self.rdma is not None and self.rdma.driver == "efa"

    @property
    def is_cabled(self) -> bool:
        """True unless every port is known to have no link."""
        return not self.ports or any(map(_is_cabled, self.ports))

    @property
    def gbps(self) -> float | None:
        """A port with no link shows a placeholder rate."""
        return max((port.gbps.value for port in self.ports if _is_cabled(port) and port.gbps.known), default=None)

    @property
    def link_layer(self) -> str | None:
        return next((port.link_layer.or_none() for port in sorted(self.ports, key=_is_cabled, reverse=True)), None)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.name, self.bdf))))

    def __str__(self) -> str:
        return self.name


def _is_cabled(port: RdmaPort) -> bool:
    return port.state.or_none() != "DOWN"


class Devices(NamedTuple):
    """A host's GPUs and NICs, and the kind of platform that they are in."""

    gpus: tuple[Gpu, ...]
    nics: tuple[Nic, ...]
    bare_cards: tuple[Nic, ...]  # made for RDMA and on the PCI bus, but with no RDMA device here
    all_gpus_seen: Fact[bool]  # unknown if there may be GPUs that the input does not show
    all_nics_seen: Fact[bool]
    vendor: VendorView
    on_grace: bool
    is_guest: Fact[bool]
    passes_devices_through: Fact[bool]

    @property
    def needs_isolation(self) -> Fact[bool]:
        return any_holds((Known(self.on_grace, "the GPUs"), self.is_guest, self.passes_devices_through), "the platform")

    def require_gpus(self) -> None:
        """End a check that has no meaning without a GPU."""
        if not self.gpus:
            require(self.all_gpus_seen)
            raise NotApplicable


@view
def devices(host: Host) -> Devices:
    tree = host.pci.assuming({})
    is_amd = bool(host.amd.view.gpus) and not host.nvidia.view.gpus
    vendor = host.amd.view if is_amd else host.nvidia.view
    gpus = _gpus_on_bus(tree, vendor) or [Gpu(gpu.number, gpu.bdf, is_amd, None, gpu) for gpu in vendor.gpus]
    nics = _nics(host, tree)
    is_all_listed = 0 < len(vendor.gpus) <= len(gpus) and not host.has_pci_sysfs
    shows_nics = host.nvidia.view.matrix.known or host.pci.is_from_text
    return Devices(
        gpus=tuple(gpus),
        nics=tuple(nics),
        bare_cards=tuple(_bare_cards(host, gpus, nics)),
        all_gpus_seen=Known(True, "the GPU tool") if is_all_listed else host.pci.map(_all_identified),
        all_nics_seen=Known(True, "the topology") if shows_nics and not host.rdma.known else host.rdma.map(bool),
        vendor=vendor,
        on_grace=_is_on_grace(gpus, vendor, tree),
        is_guest=_is_guest(host, vendor),
        passes_devices_through=any_holds(_signs_of_pass_through(tree), "the PCI tree"),
    )


def _is_on_grace(gpus: Sequence[Gpu], vendor: VendorView, tree: PciTree) -> bool:
    """By any of three signs, so that one which cannot be read changes nothing."""
    if any(gpu.on_grace for gpu in vendor.gpus):
        return True
    for pci in (gpu.pci for gpu in gpus if gpu.pci and not gpu.is_amd):
        root_port = tree.get(pci.bridges[0]) if pci.bridges else None
        if pci.device.or_none() in _GRACE_GPUS or (root_port and root_port.vendor.or_none() == NVIDIA):
            return True
    return False


def _is_guest(host: Host, vendor: VendorView) -> Fact[bool]:
    if any(gpu.in_guest for gpu in vendor.gpus):
        return Known(True, "the GPU tool")
    # No tool's text shows the CPU's flags, and whoever pastes one asks about it as real hardware.
    if host.system.is_guest.cause is Cause.NOT_CAPTURED and not host.has_pci_sysfs:
        return Known(False, "the tool's output")
    return host.system.is_guest


def _signs_of_pass_through(tree: PciTree) -> Iterator[Fact[bool]]:
    for device in tree.values():
        if not device.is_from_sysfs:
            yield Known(device.driver.or_none() in PASS_THROUGH_DRIVERS, device.bdf)
        elif device.driver is not NOT_GIVEN:
            yield device.driver.if_absent("").map(PASS_THROUGH_DRIVERS.__contains__)
        elif not device.class_id.known:
            yield device.class_id.map(bool)
        yield device.has_virtual_functions


def _all_identified(tree: PciTree) -> bool:
    """Raises Unseen at a device that could be a GPU."""
    return all(
        device.class_id.value >> 8 not in (0x03, 0x12) or device.is_gpu or device.vendor.value
        for device in tree.values()
    )


def _gpus_on_bus(tree: PciTree, vendor: VendorView) -> list[Gpu]:
    found = sorted(
        (device for device in tree.values() if device.is_gpu), key=lambda device: (len(device.bdf), device.bdf)
    )
    # Beside another maker's GPUs, a display adapter is only a display.
    makers = {device.vendor.or_none() for device in found if device.class_id.or_none() != DISPLAY_CLASS}
    makers = makers or {device.vendor.or_none() for device in found if device.vendor.or_none() == NVIDIA}
    found = [device for device in found if not makers or device.vendor.or_none() in makers]
    details = {gpu.bdf: gpu for gpu in vendor.gpus if gpu.bdf}
    if not details and len(vendor.gpus) == len(found):
        details = {device.bdf: gpu for device, gpu in zip(found, vendor.gpus, strict=True)}
    is_numbered = all(device.bdf in details for device in found)
    gpus = [
        Gpu(
            details[pci.bdf].number if is_numbered else place,
            pci.bdf,
            pci.vendor.or_none() == AMD,
            pci,
            details.get(pci.bdf),
        )
        for place, pci in enumerate(found)
    ]
    return sorted(gpus, key=lambda gpu: gpu.number)


def _nics(host: Host, tree: PciTree) -> list[Nic]:
    def is_representor(port: RdmaPort) -> bool:
        return port.netdev in host.netdevs and host.netdevs[port.netdev or ""].is_representor

    nics = [
        Nic(each.name, each.bdf, tree.get(each.bdf or ""), each, tuple(p for p in each.ports if not is_representor(p)))
        for each in host.rdma.assuming(())
    ]
    matrix = host.nvidia.view.matrix
    if matrix.known and not host.has_rdma_sysfs:
        # Another tool's text may describe only some of the matrix's NICs.
        described = {nic.name for nic in nics}
        return [Nic(name, None, None, None) for name in matrix.value.nics if name not in described] + nics
    if host.rdma.known:
        return nics
    return [
        Nic(device.name or device.bdf, device.bdf, device, None)
        for device in tree.values()
        if _looks_like_rdma_nic(device)
    ]


def cards_without_device(host: Host, nics: Sequence[Nic]) -> list[PciDevice]:
    """A bond's other members, a card's second function and virtual functions need no RDMA device of their own."""
    in_use = {nic.pci.card for nic in nics if nic.pci}
    in_use |= {card_of(netdev.bdf) for netdev in host.netdevs.values() if netdev.bdf}
    return [each for each in host.pci.assuming({}).values() if each.card not in in_use and not each.physical_function]


def _bare_cards(host: Host, gpus: Sequence[Gpu], nics: Sequence[Nic]) -> list[Nic]:
    if not host.has_rdma_sysfs:
        return []
    unused = cards_without_device(host, nics)
    sure = [each for each in unused if _looks_like_rdma_nic(each) and each.device.or_none() not in _MANAGEMENT_MODELS]
    # Broadcom's and Intel's drivers also run plain Ethernet cards, but not several of them on the GPUs' switches.
    switches = {gpu.pci.bridges[1] for gpu in gpus if gpu.pci and len(gpu.pci.bridges) > 1}
    placed = [each for each in unused if not switches.isdisjoint(each.bridges) and family_of("", each.driver.or_none())]
    are_several = len({each.card for each in placed}) > 1
    found = {each.bdf: each for each in (sure + placed if are_several else sure)}
    return [Nic(bdf, bdf, device, None) for bdf, device in found.items()]


def _looks_like_rdma_nic(device: PciDevice) -> bool:
    kind = device.class_id.assuming(0)
    is_efa = device.vendor.or_none() == 0x1D0F and device.device.assuming(0) >> 4 == 0xEFA
    return (
        bool(device.name)
        or kind in (0x0207, 0x0C06)
        or (kind >> 8 == 0x02 and (device.vendor.or_none() == MELLANOX or is_efa))
    )


def unseen_devices(seen: Fact[bool]) -> Iterator[Unchecked]:
    if not seen.known:
        yield Unchecked((), seen.origin, seen.why)


@subjects
def each_gpu(devices: Devices) -> Iterator[Gpu | Unchecked]:
    yield from unseen_devices(devices.all_gpus_seen)
    yield from devices.gpus


def pci_of(device: Gpu | Nic) -> Fact[PciDevice]:
    return Known(device.pci, device.pci.bdf) if device.pci else Unknown(str(device), "the input has no PCI tree")
