"""The PCI tree, from the topology XML of NCCL, RCCL or hwloc."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.machine.pci import Link, PciDevice, PciTree, normal_address
from hostcheck.collectors.sources.tool import InPaste, Tool
from hostcheck.collectors.sources.xml import parse_xml

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_ORIGIN = "the topology file"
_NOT_GIVEN = Unknown(_ORIGIN, "not in this kind of input")
_PLACEHOLDER_IDS = (0x0000, 0xFFFF)  # of the switches that cloud providers make up


def parse_topology_xml(text: str) -> PciTree:
    top = parse_xml(text)
    if top.tag not in ("system", "topology"):
        raise ValueError(f"<{top.tag}> is neither NCCL's <system> nor hwloc's <topology>")
    tree: dict[str, PciDevice] = {}
    names: set[str | None] = {None}
    for device in _nccl_devices(top) if top.tag == "system" else _hwloc_devices(top, "", (), _NOT_GIVEN):
        if device.name and device.name in names:
            continue
        names.add(device.name)
        # An address stands twice for a card's second device, and in a file that was edited.
        first = tree.setdefault(device.bdf, device)
        if first is not device and (device.name or (device.is_gpu and not first.is_gpu)):
            tree[f"{device.bdf}/{device.name or 'gpu'}"] = device
    if not tree:
        raise ValueError("it lists no PCI device")
    return tree


def _nccl_devices(system: "Element") -> Iterator[PciDevice]:
    if len({cpu.get("host_hash") for cpu in system.findall("cpu")}) > 1:
        raise ValueError("it describes several hosts")
    for position, cpu in enumerate(system.findall("cpu")):
        # The file shows no host bridges: NCCL takes all below one NUMA node to share one.
        root, node = f"cpu{position}", _attribute(cpu, "numaid").map(int)
        yield from _nccl_below(cpu, root, (), node)
        for name in _rdma_names(cpu.findall("nic/net")):  # NCCL found no PCI address for these
            yield PciDevice("", root, (), Known(0x0200, _ORIGIN), numa_node=node, name=name)


def _nccl_below(parent: "Element", root: str, above: tuple[str, ...], node: Fact[int]) -> Iterator[PciDevice]:
    for pci in parent.findall("pci"):
        bdf = normal_address(pci.get("busid", ""))
        # One <pci> stands for a whole switch, so the port that leads to each card is made up.
        bridges = (*above, f"port-to-{bdf.rpartition('.')[0]}")
        class_id = _attribute(pci, "class").map(lambda code: int(code, 16) >> 8)
        device = PciDevice(bdf, root, bridges, class_id, _id(pci, "vendor"), _id(pci, "device"), node)
        if pci.find("pci") is not None:
            yield device
            yield from _nccl_below(pci, root, (*bridges, bdf), node)
            continue
        if pci.find("gpu") is not None and not device.is_gpu:
            device = device._replace(class_id=Known(0x0302, _ORIGIN))
        device = device._replace(max_link=_best_link(pci))
        # A cloud's file names only the class of the NICs that NCCL is to use.
        is_bare_nic = class_id.assuming(0) >> 8 == 0x02 and not device.vendor.known and pci.find(".//net") is None
        for name in _rdma_names(pci.iter("net")) or [bdf if is_bare_nic else None]:
            yield device._replace(name=name)


def _rdma_names(nets: Iterable["Element"]) -> list[str | None]:
    """Return the names of a card's RDMA devices.

    NCCL writes all of a card's devices below its first function, and joins those that it fused with `+`.
    """
    # Its socket transport lists plain interfaces too, with port 0 and no GPUDirect.
    names = (net.get("name", "") for net in nets if net.get("port") != "0" or net.get("gdr") == "1")
    return list(dict.fromkeys(part for name in names for part in name.split("+") if part))


def _attribute(element: "Element", name: str) -> Fact[str]:
    return Known(value, _ORIGIN) if (value := element.get(name)) else _NOT_GIVEN


def _id(pci: "Element", name: str) -> Fact[int]:
    number = _attribute(pci, name).map(lambda text: int(text, 16))
    return _NOT_GIVEN if number.or_none() in _PLACEHOLDER_IDS else number


def _best_link(pci: "Element") -> Fact[Link]:
    """Return the link's best speed and width.

    NCCL writes the most that both ends can do, not what the link trained to.
    """
    link = _attribute(pci, "link_speed").map(lambda text: Link(float(text.split()[0]), int(pci.get("link_width", ""))))
    return link if link.known and 0 < link.value.width <= 32 and 0 < link.value.speed < 1000 else _NOT_GIVEN


def _hwloc_devices(parent: "Element", root: str, above: tuple[str, ...], node: Fact[int]) -> Iterator[PciDevice]:
    # From hwloc 2 on, a NUMA node is a child of what it is local to; before, it was the parent.
    memory = [parent] if parent.get("type") == "NUMANode" else parent.findall("object[@type='NUMANode']")
    memory = memory or parent.findall("object[@type='MemCache']/object[@type='NUMANode']")
    if memory and (len(memory) == 1 or not memory[0].findall("object")):
        node = _attribute(memory[0], "os_index").map(int)
    for child in parent.findall("object"):
        if child.get("pci_busid"):
            device = _hwloc_device(child, root, above, node)
            yield device
            yield from _hwloc_devices(child, root, (*above, device.bdf), node)
        elif buses := re.match(r"([0-9a-f]+):\[([0-9a-f]{2})-", child.get("bridge_pci", "")):
            yield from _hwloc_devices(child, f"pci{buses[1]}:{buses[2]}", (), node)
        else:
            yield from _hwloc_devices(child, root, above, node)


def _hwloc_device(pci: "Element", root: str, bridges: tuple[str, ...], node: Fact[int]) -> PciDevice:
    bdf = normal_address(pci.get("pci_busid", ""))
    if not (ids := re.match(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]", pci.get("pci_type", ""))):
        raise ValueError(f"{bdf} has no pci_type")
    class_id, vendor, device = (Known(int(number, 16), _ORIGIN) for number in ids.groups())
    info = {item.get("name"): item.get("value") for item in pci.findall("object[@type='OSDev']/info")}
    info |= {item.get("name"): item.get("value") for item in pci.findall("info")}
    # The number of the OpenFabrics type changed in hwloc 3; only such a device has a node GUID.
    rdma = pci.find("object[@type='OSDev']/info[@name='NodeGUID']/..")
    return PciDevice(bdf, root, bridges, class_id, vendor, device, node)._replace(
        name=None if rdma is None else rdma.get("name"),
        model=info.get("GPUModel") or info.get("PCIDevice"),
        slot=info.get("PCISlot"),
        computes=any(re.match("cuda|nvml|rsmi|opencl", child.get("name", "")) for child in pci.findall("object")),
    )


LSTOPO = Tool(
    "lstopo --of xml",
    parse_topology_xml,
    paste=InPaste(known_as="topology XML", xml_roots=("system", "topology")),
    names={"host": r'"HostName" value="([^"]+)"'},
    sos=("lstopo/lstopo.xml",),
)
