"""The GPUs and NICs, from whichever sources show them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, any_holds, require
from hostcheck.collectors.gpu.records import VendorGpu, VendorView
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import AMD, MELLANOX, NVIDIA, PciDevice, PciTree, card_of
from hostcheck.collectors.machine.pci import PASS_THROUGH_DRIVERS as PASS_THROUGH_DRIVERS
from hostcheck.collectors.nic.drivers import family_of
from hostcheck.collectors.nic.rdma_records import RdmaDevice, RdmaPort
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.views.topology import platform

DISPLAY_CLASS = 0x0300
_GB10 = 0x2E12
_MI250 = (0x7408, 0x740C)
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
    def lacks_gpudirect(self) -> bool:
        """True for GeForce and GB10, which have no GPUDirect RDMA with any module or setting."""
        words = set(re.findall(r"\w+", self.model or ""))
        return bool(words & {"GeForce", "TITAN"}) or self.is_gb10

    @property
    def is_gb10(self) -> bool:
        """The GPU of DGX Spark and similar desk machines."""
        return "GB10" in re.findall(r"\w+", self.model or "") or bool(self.pci and self.pci.device.or_none() == _GB10)

    @property
    def is_half_a_package(self) -> bool:
        """True for an MI250, each of whose two dies appears as a GPU."""
        return self.is_amd and self.pci is not None and self.pci.device.or_none() in _MI250

    @property
    def is_passed_through(self) -> bool:
        return self.pci is not None and self.pci.is_passed_through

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
    has_stand_in: bool = False  # it can carry no traffic, and a device on its function or a virtual function can
    shares_function: bool = False  # with another device that can be a rail, so its address does not name it

    @property
    def model(self) -> object:
        """Equal for NICs of one model; None if nothing tells."""
        if self.pci and (self.pci.device.known or self.pci.is_from_sysfs):
            return self.pci.device.or_none()
        return (self.pci and self.pci.model) or (self.rdma and self.rdma.board.or_none()) or None

    @property
    def card(self) -> str:
        """A name for the physical card, which its ports and virtual functions share."""
        return card_of(self.pci.physical_function or self.pci.bdf) if self.pci else self.name

    def is_other_half_of(self, other: "Nic") -> bool:
        """Return whether both NICs are one port on two PCIe links, as on GB10 or with Socket Direct."""
        if not (self.pci and self.rdma and other.pci and other.rdma) or self.card == other.card:
            return False
        adapter = self.rdma.adapter.assuming("")
        is_one_adapter = bool(adapter.strip("0:x")) and adapter == other.rdma.adapter.or_none()
        link = other.pci.link.or_none()
        is_link_too_slow = link is not None and link.gbps < (other.gbps or 0)
        return is_one_adapter and is_link_too_slow and self.pci.bdf[-1] == other.pci.bdf[-1]

    @property
    def is_software(self) -> bool:
        """Soft-RoCE or Soft-iWARP, which someone has set up on an ordinary NIC."""
        return self.rdma is not None and self.rdma.driver in ("rxe", "siw")

    @property
    def is_efa(self) -> bool:
        return self.rdma is not None and self.rdma.driver == "efa"

    @property
    def is_slingshot(self) -> bool:
        """True for a Slingshot NIC, which has no verbs device. NCCL reaches it through Libfabric."""
        return self.pci is not None and self.pci.is_slingshot

    @property
    def is_cabled(self) -> bool:
        """True unless every port is known to have no link."""
        return not self.ports or any(map(_is_cabled, self.ports))

    @property
    def gbps(self) -> float | None:
        """The NIC's line rate. Ports without a link are ignored, because they show a placeholder rate."""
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
    cloud: str | None
    slots: Mapping[str, set[str]]  # by system image GUID, the PCI cards that an adapter shows as

    @property
    def is_rented(self) -> Fact[bool]:
        """True in a virtual machine or cloud instance, whose user cannot move cards."""
        return Known(True, "the PCI tree") if self.cloud else self.is_guest

    @property
    def is_hypervisor(self) -> bool:
        """True if all GPUs are passed through to guests, so that no job runs on the host."""
        return bool(self.gpus) and all(gpu.is_passed_through for gpu in self.gpus)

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
    gpus = _gpus_on_bus(tree, vendor)
    # A text of lspci may show only some of them.
    if not gpus or (len(gpus) < len(vendor.gpus) and not host.has_pci_sysfs):
        gpus = [Gpu(gpu.number, gpu.bdf, is_amd, tree.get(gpu.bdf or ""), gpu) for gpu in vendor.gpus]
    on_bus = [gpu.pci for gpu in gpus if gpu.pci]
    nics = _with_stand_ins(_nics(host, tree))
    is_all_listed = 0 < len(vendor.gpus) <= len(gpus) and not host.has_pci_sysfs and not vendor.omits_gpus
    shows_nics = host.nvidia.view.matrix.known or host.pci.is_from_text
    return Devices(
        gpus=tuple(gpus),
        nics=tuple(nics),
        bare_cards=tuple(_bare_cards(host, gpus, nics)),
        all_gpus_seen=Known(True, "the GPU tool") if is_all_listed else host.pci.map(_all_identified),
        all_nics_seen=Known(True, "the topology") if shows_nics and not host.rdma.known else host.rdma.map(bool),
        vendor=vendor,
        on_grace=platform.is_on_grace([each for each in on_bus if each.vendor.or_none() != AMD], vendor, tree),
        is_guest=platform.is_guest(host, vendor),
        passes_devices_through=any_holds(platform.signs_of_pass_through(tree), "the PCI tree"),
        cloud=platform.cloud_of(on_bus, tree),
        slots=_slots(nics),
    )


def _slots(nics: Sequence[Nic]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for nic in nics:
        if nic.pci and nic.rdma and (adapter := nic.rdma.adapter.or_none()):
            found.setdefault(adapter, set()).add(card_of(nic.pci.physical_function or nic.pci.bdf))
    return found


def _all_identified(tree: PciTree) -> bool:
    """Return True, or raise Unseen if an unidentified device could be a GPU."""
    return all(
        device.class_id.value >> 8 not in (0x03, 0x12) or device.is_gpu or device.vendor.value
        for device in tree.values()
    )


def _gpus_on_bus(tree: PciTree, vendor: VendorView) -> list[Gpu]:
    found = sorted(
        (device for device in tree.values() if device.is_gpu), key=lambda device: (len(device.bdf), device.bdf)
    )
    # Beside another maker's GPUs, a display adapter is only a display, unless the input says that it computes.
    makers = {device.vendor.or_none() for device in found if device.class_id.or_none() != DISPLAY_CLASS}
    makers = makers or {device.vendor.or_none() for device in found if device.vendor.or_none() == NVIDIA}
    found = [device for device in found if not makers or device.vendor.or_none() in makers or device.computes]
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
        netdev = host.netdevs.get(port.netdev or "")
        return port.is_representor or (netdev is not None and netdev.is_representor)

    nics = []
    for device in host.rdma.assuming(()):
        ports = tuple(port for port in device.ports if not is_representor(port))
        nics.append(Nic(device.name, device.bdf, tree.get(device.bdf or ""), device, ports))
    matrix = host.nvidia.view.matrix
    if matrix.known and not host.has_rdma_sysfs:
        # Another tool's text may describe only some of the matrix's NICs.
        described = {nic.name for nic in nics}
        return [Nic(name, None, None, None) for name in matrix.value.nics if name not in described] + nics
    if host.rdma.known:
        cards = [each for each in tree.values() if each.is_slingshot and not each.is_passed_through]
        return nics + [Nic(each.bdf, each.bdf, each, None) for each in cards if not each.physical_function]
    cards = sorted(filter(_looks_like_rdma_nic, tree.values()), key=lambda device: (len(device.bdf), device.bdf))
    return [Nic(device.name or device.bdf, device.bdf, device, None) for device in cards]


def _with_stand_ins(nics: list[Nic]) -> list[Nic]:
    def has_node(nic: Nic) -> bool:
        return not nic.rdma or nic.rdma.verbs_node.or_none() != ""

    def has_gids(nic: Nic) -> bool:
        return not all(port.lacks_gid_table for port in nic.ports)

    passed_over = {nic.name for nic in nics if nic.rdma and nic.rdma.manages_planes}
    for can_carry in (has_node, has_gids):
        able = [nic.rdma for nic in nics if nic.rdma and can_carry(nic)]
        served = {function for device in able for function in (device.bdf, device.physical_function) if function}
        passed_over |= {nic.name for nic in nics if nic.bdf in served and not can_carry(nic)}
    on_function = Counter(nic.bdf for nic in nics if nic.bdf and nic.name not in passed_over)
    return [
        nic._replace(has_stand_in=nic.name in passed_over, shares_function=on_function[nic.bdf or ""] > 1)
        for nic in nics
    ]


def cards_without_device(host: Host, nics: Sequence[Nic]) -> list[PciDevice]:
    """Return the RDMA cards that lack an RDMA device.

    A bond's other members, a card's second function and virtual functions need no device of their own.
    """
    in_use = {nic.pci.card for nic in nics if nic.pci}
    in_use |= {card_of(netdev.bdf) for netdev in host.netdevs.values() if netdev.bdf}
    return [each for each in host.pci.assuming({}).values() if each.card not in in_use and not each.physical_function]


def _bare_cards(host: Host, gpus: Sequence[Gpu], nics: Sequence[Nic]) -> list[Nic]:
    if not host.has_rdma_sysfs:
        return []
    unused = [each for each in cards_without_device(host, nics) if not each.is_passed_through]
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
        or device.is_slingshot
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
