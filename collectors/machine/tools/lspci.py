"""The PCI tree, from `lspci -vvv`, with or without `-n`, `-nn` and `-D`."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from hostcheck.collectors.fact import Absent, Cause, Fact, Known, Unknown
from hostcheck.collectors.machine.pci import AMD, MELLANOX, NVIDIA, Link, PciDevice, PciTree, normal_address
from hostcheck.collectors.machine.pci_config import PciConfig
from hostcheck.collectors.sources.tool import InPaste, Tool

T = TypeVar("T")

_HEADING = re.compile(
    r"^[ \t]*((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])[ \t]+(\w[^:\n]{1,80}):[ \t]+(\S.*)", re.MULTILINE
)
_HOST_BRIDGE, PCI_BRIDGE = 0x0600, 0x0604
OTHER_CLASS = 0xFF00  # stands for every named class that no rule tells apart
_CLASSES = {
    "Ethernet controller": 0x0200,
    "Infiniband controller": 0x0207,
    "Fabric controller": 0x0208,
    "Network controller": 0x0280,
    "VGA compatible controller": 0x0300,
    "3D controller": 0x0302,
    "Display controller": 0x0380,
    "Host bridge": _HOST_BRIDGE,
    "PCI bridge": PCI_BRIDGE,
    "Bridge": 0x0680,
    "InfiniBand": 0x0C06,
    "Processing accelerators": 0x1200,
}
VENDORS = {
    "NVIDIA Corporation": NVIDIA,
    "Advanced Micro Devices, Inc. [AMD/ATI]": AMD,
    "Advanced Micro Devices, Inc. [AMD]": 0x1022,
    "Mellanox Technologies": MELLANOX,
    "Broadcom Inc. and subsidiaries": 0x14E4,
    "Broadcom Limited": 0x14E4,
    "Broadcom / LSI": 0x1000,
    "PLX Technology, Inc.": 0x10B5,
    "Intel Corporation": 0x8086,
    "AMD Pensando Systems": 0x1DD8,
    "Pensando Systems": 0x1DD8,
    "Amazon.com, Inc.": 0x1D0F,
    "Cray Inc": 0x17DB,
    "Microsoft Corporation": 0x1414,
    "ASPEED Technology, Inc.": 0x1A03,
    "Matrox Electronics Systems Ltd.": 0x102B,
}
_ACS_BITS = ("SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans")


class _Entry(NamedTuple):
    """One device's paragraph."""

    bdf: str
    kind: str
    title: str
    details: str

    @property
    def origin(self) -> str:
        return f"lspci -vvv -s {self.bdf}"

    @property
    def responds(self) -> bool:
        return "Unknown header type 7f" not in self.details and "(rev ff)" not in self.title

    @property
    def verbosity(self) -> int:
        """0 for a plain list, 1 for `-v`, and 2 for `-vv` or more."""
        return 2 if self.find(r"(Control: I/O|Capabilities: .*\n.*(?:Cap|Sta):)") else len(self.find(r"(Flags: )"))

    def find(self, pattern: str) -> tuple[str, ...]:
        match = re.search(pattern, self.details)
        return match.groups("") if match else ()

    def fact(self, value: T | None) -> Fact[T]:
        if value is not None:
            return Known(value, self.origin)
        if not self.responds:
            return Unknown(self.origin, "the device does not answer")
        return Unknown(self.origin, Cause.NEEDS_ROOT if "<access denied>" in self.details else "not in lspci's output")


def parse_lspci(text: str) -> PciTree:
    entries = _split(re.sub(r"\t[ \t]*| [ \t]+", " ", text))
    above = _bridges_by_bus(entries)
    if not text.endswith("\n\n"):  # as lspci's whole output does
        _refuse_if_cut(entries)
    tree = {bdf: _describe(entry) for bdf, entry in entries.items()}
    bridges = [entries[bdf] for bdf, device in tree.items() if device.class_id.or_none() == PCI_BRIDGE]
    # Without -v, or with -d or -s, the bridges' buses or the bridges themselves are left out.
    shows_tree = bool(above) or (not bridges and any(d.class_id.or_none() == _HOST_BRIDGE for d in tree.values()))
    shows_tree &= not any(not bridge.details.strip() for bridge in bridges)
    shows_numa = any(device.numa_node.known for device in tree.values())
    parents = {virtual: entry.bdf for entry in entries.values() for virtual in _virtual_functions(entry)}
    for bdf, device in tree.items():
        chain = tuple(bridge for bridge in above.get(_bus(bdf), ()) if bridge != bdf)
        top = entries[chain[0] if chain else bdf]
        is_rooted = shows_tree and not top.find(r"Express (?:\(v\d\) )?(Up|Down)stream Port")
        tells_numa = shows_numa and bool(entries[bdf].details.strip())
        tree[bdf] = device._replace(
            root=f"pci{_bus(top.bdf)}" if is_rooted else "",
            bridges=chain,
            # lspci leaves out the line of a device whose node is -1.
            numa_node=Known(device.numa_node.assuming(-1), entries[bdf].origin) if tells_numa else device.numa_node,
            physical_function=parents.get(bdf),
            has_virtual_functions=Known(any(_virtual_functions(entries[bdf])), entries[bdf].origin),
        )
    return tree


def _split(text: str) -> dict[str, _Entry]:
    parts = _HEADING.split(text)
    entries: dict[str, _Entry] = {}
    for start in range(1, len(parts), 4):
        bdf = normal_address(parts[start])
        entry = _Entry(bdf, *parts[start + 1 : start + 4])
        entries[bdf] = _combine(entries[bdf], entry) if bdf in entries else entry
    if not entries:
        raise ValueError("it lists no PCI device")
    return entries


def _combine(first: _Entry, second: _Entry) -> _Entry:
    """Merge one device's entries from a short and a long listing.

    Two long ones are from two hosts or two times, and raise ValueError.
    """
    ids = [identify(entry.title)[:2] for entry in (first, second)]
    differs = any(None not in pair and pair[0] != pair[1] for pair in zip(*ids, strict=True))
    if differs or 0 < first.verbosity == second.verbosity:
        raise ValueError(f"{first.bdf} is listed twice")
    longer = max(first, second, key=lambda entry: entry.verbosity)
    numbered = first if ids[0].count(None) <= ids[1].count(None) else second
    return numbered._replace(details=longer.details) if longer.responds else longer


def _bus(bdf: str) -> str:
    return bdf.rpartition(":")[0]


def _buses_below(entry: _Entry) -> list[str]:
    found = entry.find(r"Bus: primary=\w\w, secondary=([0-9a-f]{2}), subordinate=([0-9a-f]{2})")
    domain, bus, _ = entry.bdf.split(":")
    if not found or found[0] <= bus:  # an unconfigured bridge says 00
        return []
    return [f"{domain}:{number:02x}" for number in range(int(found[0], 16), int(found[1], 16) + 1)]


def _bridges_by_bus(entries: dict[str, _Entry]) -> dict[str, list[str]]:
    above: dict[str, list[str]] = {}
    for bdf in sorted(entries):  # bus numbers rise down the tree
        for bus in _buses_below(entries[bdf]):
            above.setdefault(bus, []).append(bdf)
    return above


def _refuse_if_cut(entries: dict[str, _Entry]) -> None:
    last = max(entries)
    for entry in entries.values():
        if "DLActive+" in entry.details and (below := _buses_below(entry)) and below[0] > _bus(last):
            raise ValueError(f"it is cut short: it ends at {last}, before the device behind port {entry.bdf}")


def _describe(entry: _Entry) -> PciDevice:
    vendor, device, model = identify(entry.title)
    node, driver = entry.find(r"NUMA node:? (-?\d{1,5})"), entry.find(r"Kernel driver in use: (\S+)")
    is_whole = entry.find(r"(Control: I/O|Flags: |Kernel modules: )")
    return PciDevice(
        entry.bdf,
        "",
        (),
        class_id=entry.fact(_class_id(entry.kind)),
        vendor=entry.fact(vendor),
        device=entry.fact(device),
        numa_node=Known(int(node[0]), entry.origin) if node else Unknown(entry.origin, "not in lspci's output"),
        driver=Absent(entry.origin) if is_whole and not driver else entry.fact(driver[0] if driver else None),
        link=_link(entry, "LnkSta"),
        max_link=_link(entry, "LnkCap"),
        config=entry.fact(_config(entry)),
        responds=Known(entry.responds, entry.origin),
        model=model,
        slot=next(iter(entry.find(r"Physical Slot: (\S+)")), None),
    )


def _class_id(kind: str) -> int:
    number = re.search(r"(?:^|\[|^Class )([0-9a-f]{4})\]?$", kind)
    return int(number[1], 16) if number else _CLASSES.get(kind, OTHER_CLASS)


def identify(title: str) -> tuple[int | None, int | None, str | None]:
    """Return the vendor id, the device id and the model in a device's title."""
    title = title.partition(" (rev ")[0].partition(" (prog-if ")[0].strip()
    maker = next((name for name in VENDORS if title.startswith(name)), "")
    vendor, device = VENDORS.get(maker), None
    model = title.removeprefix(maker)
    if ids := re.search(r"\[?\b(?:([0-9a-f]{4}):|Device )([0-9a-f]{4})\]?$", model):
        vendor, device = int(ids[1], 16) if ids[1] else vendor, int(ids[2], 16)
        model = model[: ids.start()]
    return vendor, device, model.strip().removesuffix("Device").strip() or None


def _link(entry: _Entry, register: str) -> Fact[Link]:
    found = entry.find(register + r": (?:Port #\d+, )?Speed (?:(\d{1,3}(?:\.\d)?)GT/s)?[^,\n]{0,30}, Width x(\d{1,2})")
    if found and not (float(found[0] or 0) and 0 < int(found[1]) <= 32):
        return Unknown(entry.origin, "the port reports no link figures")
    link = Link(float(found[0]), int(found[1])) if found else None
    return Known(link, f"{entry.origin}, {register}") if link else entry.fact(link)


def _config(entry: _Entry) -> PciConfig | None:
    payload, acs = (
        entry.find(r"MaxPayload (\d{3,4}) bytes, MaxReadReq"),
        entry.find(r"ACSCtl:(.{0,120}DirectTrans[+-])"),
    )
    if not payload or ("Access Control Services" in entry.details and not acs):
        return None
    return PciConfig(
        max_payload=int(payload[0]),
        acs_control=sum(1 << bit for bit, name in enumerate(_ACS_BITS) if acs and f"{name}+" in acs[0]),
        ats_enabled="ATSCtl: Enable+" in entry.details,
    )


def _virtual_functions(entry: _Entry) -> Iterator[str]:
    found = entry.find(r"Number of VFs: (\d{1,4}),.{0,60}\s+VF offset: (\d{1,5}), stride: (\d{1,5})")
    if found:
        count, offset, stride = map(int, found)
        domain, bus, slot, function = re.split("[:.]", entry.bdf)
        first = (int(bus, 16) << 8 | int(slot, 16) << 3 | int(function)) + offset
        for routing_id in (first + index * stride for index in range(count)):
            yield f"{domain}:{routing_id >> 8:02x}:{routing_id >> 3 & 31:02x}.{routing_id & 7}"


def _without_serials(text: str) -> str:
    """Remove vital product data and dumps of config space, which hold serial numbers."""
    return re.sub(r"(?m)^(?:[ \t]+\[(?:SN|[VY]\w)\] .*|[0-9a-f]{2,3}:(?: [0-9a-f]{2}){16}.*)\n?", "", text)


LSPCI = Tool(
    "lspci -vvv",
    parse_lspci,
    mark=r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\s+\w[^:]{2,80}:\s+\S",
    paste=InPaste(
        adds_up=True,
        hints={r"ACSCtl:|LnkSta:": "of lspci, give the whole output of `lspci -vvv`, run as root"},
        body=r"\s|[0-9a-f]{2,3}: [0-9a-f]{2} |pcilib: |lspci: ",
    ),
    keep=_without_serials,
    sos=("pci/lspci_-nvv", "pci/lspci_-nnvv"),
)
