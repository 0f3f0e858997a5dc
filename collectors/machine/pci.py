"""The PCI tree, from sysfs."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, first_known
from hostcheck.collectors.machine.pci_config import PciConfig, parse_config
from hostcheck.collectors.sources.base import Source

DEVICES = "/sys/bus/pci/devices"
NVIDIA, AMD, MELLANOX = 0x10DE, 0x1002, 0x15B3
_ATI_SERVER_DISPLAYS = (0x4752, 0x5159, 0x515E)  # Rage XL, Radeon 7000, ES1000
_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_HOST_BRIDGE = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")
_NOT_GIVEN = Unknown("the PCI device", "not in this kind of input")


class Link(NamedTuple):
    speed: float  # GT/s
    width: int

    @property
    def gbps(self) -> float:
        """The rate left after line coding, in one direction."""
        coding = 0.8 if self.speed < 8 else 128 / 130 if self.speed < 64 else 242 / 256
        return self.speed * self.width * coding

    def __str__(self) -> str:
        generation = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6, 128: 7}.get(self.speed)
        return f"Gen{generation} x{self.width}" if generation else f"{self.speed:g} GT/s x{self.width}"


class PciDevice(NamedTuple):
    bdf: str
    root: str  # its host bridge, as "pci0000:17"; empty if the input does not show the tree
    bridges: tuple[str, ...]  # the ports above it, from the root port down
    class_id: Fact[int] = _NOT_GIVEN  # class and subclass, as 0x0302
    vendor: Fact[int] = _NOT_GIVEN
    device: Fact[int] = _NOT_GIVEN
    numa_node: Fact[int] = _NOT_GIVEN  # -1: the firmware gave none
    driver: Fact[str] = _NOT_GIVEN
    link: Fact[Link] = _NOT_GIVEN
    max_link: Fact[Link] = _NOT_GIVEN
    config: Fact[PciConfig] = _NOT_GIVEN
    responds: Fact[bool] = _NOT_GIVEN  # false: its config space reads as all ones
    iommu_type: Fact[str] = _NOT_GIVEN
    suspended: bool = False  # by runtime power management
    physical_function: str | None = None  # set on an SR-IOV virtual function
    has_virtual_functions: bool = False
    name: str | None = None  # of its RDMA device, where the input has no other place for it
    model: str | None = None
    slot: str | None = None

    @property
    def is_gpu(self) -> bool:
        # 0300 is also any display, so it takes a GPU vendor. NCCL's topology files may name no vendor.
        kind, vendor = self.class_id.or_none(), self.vendor.or_none()
        if self.physical_function or (vendor == AMD and self.device.or_none() in _ATI_SERVER_DISPLAYS):
            return False
        if vendor is None:
            return kind == 0x0302
        return kind in {NVIDIA: (0x0300, 0x0302), AMD: (0x0300, 0x0302, 0x0380, 0x1200)}.get(vendor, ())

    @property
    def is_nvswitch(self) -> bool:
        return (self.vendor.or_none(), self.class_id.or_none()) == (NVIDIA, 0x0680)

    @property
    def card(self) -> str:
        return card_of(self.bdf)


PciTree = Mapping[str, PciDevice]


def normal_address(text: str) -> str:
    """A PCI address as sysfs spells it, from any tool's spelling. Raises ValueError."""
    if not (match := _ADDRESS.fullmatch(text.strip().lower())):
        raise ValueError(f"not a PCI address: {text}")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


def card_of(bdf: str) -> str:
    """What the functions of one card share."""
    return bdf.rpartition(".")[0]


def addresses_in(path: str) -> list[str]:
    """The PCI devices that a sysfs path passes through."""
    return [part for part in path.split("/") if part.count(":") == 2 and _ADDRESS.fullmatch(part)]


def read_sysfs_tree(source: Source, nic_addresses: Iterable[str]) -> Fact[PciTree]:
    """GPUs, NICs and the bridges above them in full; of every other device, only its place and class."""
    listed = source.listing(DEVICES, lambda name: bool(addresses_in(name)))
    if not listed.known:
        return listed.map(lambda _: {}).if_absent({})
    tree = {bdf: _identify(source, bdf) for bdf in listed.value}
    ends = {bdf for bdf, device in tree.items() if device.is_gpu or device.is_nvswitch}
    ends |= tree.keys() & set(nic_addresses)
    for bdf in ends | {bridge for end in ends for bridge in tree[end].bridges if bridge in tree}:
        tree[bdf] = _describe(source, tree[bdf], is_end=bdf in ends)
    if ends:
        models = source.query("udev").map(lambda names: {**names}).assuming({})
        slots = _read_slots(source)
        for bdf in ends:
            slot = next((slots[card] for card in _cards_upward(tree[bdf]) if card in slots), None)
            tree[bdf] = tree[bdf]._replace(model=str(models.get(bdf) or "") or None, slot=slot)
    return Known(tree, DEVICES)


def _identify(source: Source, bdf: str) -> PciDevice:
    folder = f"{DEVICES}/{bdf}"
    place = source.link(folder).assuming("")
    root = next((part for part in place.split("/") if _HOST_BRIDGE.fullmatch(part)), "")
    class_id = source.number(f"{folder}/class", 16).map(lambda code: code >> 8)
    device = PciDevice(bdf, root, tuple(addresses_in(place)[:-1]), class_id)
    kind = class_id.assuming(0)
    if kind >> 8 in (0x02, 0x03, 0x12) or kind in (0x0680, 0x0C06):
        claimed = f"/proc/driver/nvidia/gpus/{bdf}"
        return device._replace(
            vendor=first_known(
                source.number(f"{folder}/vendor", 16),
                lambda: Known(NVIDIA, claimed) if source.exists(claimed).or_none() else _NOT_GIVEN,
            ),
            device=source.number(f"{folder}/device", 16),
            driver=source.link_name(f"{folder}/driver"),
        )
    return device


def _describe(source: Source, device: PciDevice, is_end: bool) -> PciDevice:
    folder = f"{DEVICES}/{device.bdf}"
    suspended = source.attribute(f"{folder}/power/runtime_status").or_none() == "suspended"
    # Reading config space would wake a sleeping device.
    config = Unknown(folder, "the device is asleep") if suspended else source.read(f"{folder}/config", 4096)
    if not device.vendor.known:
        device = device._replace(
            vendor=source.number(f"{folder}/vendor", 16), device=source.number(f"{folder}/device", 16)
        )
    device = device._replace(
        link=_read_link(source, f"{folder}/current_link"),
        max_link=_read_link(source, f"{folder}/max_link"),
        config=config.map(lambda data: parse_config(data, config.origin)),
        # A virtual function's vendor and device ids are all ones by design, so look past them.
        responds=config.map(lambda data: data[:12] != b"\xff" * 12),
        suspended=suspended,
    )
    if not is_end:
        return device
    physical_function = source.link_name(f"{folder}/physfn").or_none()
    if physical_function:  # Its payload field is reserved, and reads as 128 bytes.
        device = device._replace(config=device.config.map(lambda config: config._replace(max_payload=None)))
    return device._replace(
        numa_node=source.number(f"{folder}/numa_node"),
        iommu_type=source.attribute(f"{folder}/iommu_group/type"),
        physical_function=physical_function,
        has_virtual_functions=source.number(f"{folder}/sriov_numvfs").assuming(0) > 0,
    )


def _read_link(source: Source, prefix: str) -> Fact[Link]:
    width = source.number(f"{prefix}_width")
    speed = source.attribute(f"{prefix}_speed")
    link = speed.map(lambda text: Link(float(text.split()[0]), width.value))
    is_absurd = link.known and not (0 < link.value.width <= 32 and 0 < link.value.speed < 1000)
    if is_absurd or speed.assuming("").startswith("Unknown"):
        return Unknown(width.origin, "the port reports no link figures")
    return Known(link.value, f"{prefix}_{{speed,width}}") if link.known else link


def _read_slots(source: Source) -> dict[str, str]:
    folder = "/sys/bus/pci/slots"
    return {
        source.attribute(f"{folder}/{name}/address").assuming(""): name for name in source.listing(folder).assuming([])
    }


def _cards_upward(device: PciDevice) -> list[str]:
    return [card_of(bdf) for bdf in (device.bdf, *reversed(device.bridges))]
