"""The PCI tree, from sysfs, or else from a tool's text."""

import re

from hostcheck.collectors.fact import Fact, Known, Unknown, first_known
from hostcheck.collectors.machine.pci import (
    DEVICES,
    MELLANOX,
    NOT_GIVEN,
    NVIDIA,
    Link,
    PciDevice,
    PciTree,
    addresses_in,
    card_of,
)
from hostcheck.collectors.machine.pci_config import parse_config
from hostcheck.collectors.machine.udev import UDEV
from hostcheck.collectors.machine.vpd import read_adapter
from hostcheck.collectors.sources.base import Source

RDMA_CLASS = "/sys/class/infiniband"
_STORAGE, _DMA_CONTROLLER = 0x01, 0x0801  # a class, and a class with its subclass
_HOST_BRIDGE = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")


def read_pci(source: Source) -> Fact[PciTree]:
    if (tree := _read_sysfs_tree(source)).known:
        return tree
    from hostcheck.collectors.machine.pci_texts import read_pci_texts

    return described if (described := read_pci_texts(source)).known else tree


def rdma_address(source: Source, name: str) -> str | None:
    folder = f"{RDMA_CLASS}/{name}"
    places = addresses_in(source.link(folder).assuming("")) or addresses_in(
        source.link(f"{folder}/device").assuming("")
    )
    # A software device has no PCI parent, but its traffic leaves by its netdev's.
    if not places and (parent := source.attribute(f"{folder}/parent").or_none()):
        places = addresses_in(source.link(f"/sys/class/net/{parent}").assuming(""))
    return places[-1] if places else None


def _read_sysfs_tree(source: Source) -> Fact[PciTree]:
    """Read GPUs, NICs and the bridges above them in full. Of every other device, read only its place and class."""
    listed = source.listing(DEVICES, lambda name: bool(addresses_in(name)))
    if not listed.known:
        return listed.map(lambda _: {}).if_absent({})
    tree = {bdf: _identify(source, bdf) for bdf in listed.value}
    ends = {bdf for bdf, device in tree.items() if device.is_gpu or device.is_nvswitch or device.is_slingshot}
    nics = {rdma_address(source, name) for name in source.listing(RDMA_CLASS).assuming([])}
    direct = {bdf for bdf, device in tree.items() if device.is_data_direct}
    ends |= direct | {bdf for bdf in tree if bdf in nics}
    ends |= {_physical_function(source, bdf) or bdf for bdf in ends} & tree.keys()
    for bdf in ends | {bridge for end in ends for bridge in tree[end].bridges if bridge in tree}:
        tree[bdf] = _describe(source, tree[bdf], is_end=bdf in ends)
    has_efa = any(tree[bdf].driver.or_none() == "efa" for bdf in ends)
    for bdf in ends if direct or has_efa else ():
        is_card = tree[bdf].vendor.or_none() == MELLANOX and not tree[bdf].physical_function
        group = source.link_name(f"{DEVICES}/{bdf}/iommu_group")
        tree[bdf] = tree[bdf]._replace(iommu_group=group, adapter=read_adapter(source, bdf) if is_card else None)
    if ends:
        models = source.query(UDEV).map_json(lambda names: {**names}).assuming({})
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
    device = PciDevice(bdf, root, tuple(addresses_in(place)[:-1]), class_id, is_from_sysfs=True)
    kind = class_id.assuming(0)
    if kind >> 8 in (0x02, 0x03, 0x12) or kind in (0x0680, 0x0C06):
        claimed = f"/proc/driver/nvidia/gpus/{bdf}"
        return device._replace(
            vendor=first_known(
                source.number(f"{folder}/vendor", 16),
                lambda: Known(NVIDIA, claimed) if source.exists(claimed).or_none() else NOT_GIVEN,
            ),
            device=source.number(f"{folder}/device", 16),
            driver=source.link_name(f"{folder}/driver"),
        )
    if kind == _DMA_CONTROLLER:
        device = device._replace(
            vendor=source.number(f"{folder}/vendor", 16), device=source.number(f"{folder}/device", 16)
        )
    # A drive that is passed to a guest needs ACS as a NIC does.
    driver = source.link_name(f"{folder}/driver") if kind >> 8 == _STORAGE else NOT_GIVEN
    return device._replace(driver=driver) if driver.known else device


def _physical_function(source: Source, bdf: str) -> str | None:
    return source.link_name(f"{DEVICES}/{bdf}/physfn").or_none()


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
    physical_function = _physical_function(source, device.bdf)
    if physical_function:  # Its payload field is reserved, and reads as 128 bytes.
        device = device._replace(config=device.config.map(lambda config: config._replace(max_payload=None)))
    return device._replace(
        numa_node=source.number(f"{folder}/numa_node"),
        iommu_type=source.attribute(f"{folder}/iommu_group/type"),
        physical_function=physical_function,
        has_virtual_functions=source.number(f"{folder}/sriov_numvfs").if_absent(0).map(bool),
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
