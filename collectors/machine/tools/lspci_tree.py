r"""The PCI tree, from `lspci -t`, with or without `-v` and `-nn`.

-+-[0000:00]-+-00.0  Intel Corporation Device 09a2
 |           \-01.0-[01]----00.0  NVIDIA Corporation GH100 [H100 PCIe]
 \-[0000:80]---01.0-[81]--+-00.0  Mellanox Technologies MT2910 Family [ConnectX-7]
                          \-00.1  Mellanox Technologies MT2910 Family [ConnectX-7]

Pastes lose indentation, so a line's place is taken from its bars: there is one for each branch that is still open.
"""

import re
from typing import NamedTuple

from hostcheck.collectors.fact import Known
from hostcheck.collectors.machine.pci import AMD, MELLANOX, NOT_GIVEN, NVIDIA, PciDevice, PciTree, normal_address
from hostcheck.collectors.machine.tools.lspci import OTHER_CLASS, PCI_BRIDGE, VENDORS, identify
from hostcheck.collectors.sources.tool import InPaste, Tool

_ORIGIN = "lspci -tv"
_ROOT_BUS = r"\[[0-9a-f]{4,8}:[0-9a-f]{2}\]"
_FUNCTION = r"[01][0-9a-f]\.[0-7]"
# Markdown takes the backslash of a branch's last line for an escape, and drops it.
_MARK = rf"(?:-\+|(?:\|\s*)*[+\\]?)-(?:{_ROOT_BUS}-|{_FUNCTION}(?:-|\s|$))"
_TOKEN = rf"(\+)|({_FUNCTION})|\[(?:([0-9a-f]{{4,8}}):)?([0-9a-f]{{2}})(?:-[0-9a-f]{{2}})?\]"
_DEEPEST = 64
_NVSWITCHES = (0x1AC2, 0x1AF1, 0x22A3)
_EFA = 0xEFA0


class _Place(NamedTuple):
    domain: str = "0000"
    bus: str = ""
    root: str = ""
    bridges: tuple[str, ...] = ()


def parse_lspci_tree(text: str) -> PciTree:
    tree: dict[str, PciDevice] = {}
    branches: list[_Place] = []
    for line in (line.strip() for line in text.split("\n")):
        if not re.match(_MARK, line):
            continue
        bars = line[: len(line) - len(line.lstrip("| \t"))]
        drawing, *title = line[len(bars) :].split(None, 1)
        if not branches and not bars and re.match(rf"-(?:\+-)?{_ROOT_BUS}", drawing):
            place = _Place()
        elif bars.count("|") == len(branches) - 1:
            place = branches[-1] if drawing.startswith("+") else branches.pop()
        else:
            raise ValueError(f"lines are missing above {drawing[:40]!r}. Give the whole tree")
        for device in _follow(drawing[1:], "".join(title), place, branches):
            if tree.setdefault(device.bdf, device) is not device:
                raise ValueError(f"{device.bdf} is listed twice")
    if branches:
        raise ValueError("it is cut short: a branch of the tree has no end")
    if not tree:
        raise ValueError("it lists no PCI device")
    return _with_physical_functions(tree)


def _follow(drawing: str, title: str, place: _Place, branches: list[_Place]) -> list[PciDevice]:
    """Return the devices along one line. The branches that it opens are added to `branches`."""
    devices: list[PciDevice] = []
    end = None  # the last function, unless a bus follows and makes it a bridge
    for fork, function, domain, bus in re.findall(_TOKEN, drawing):
        if fork:
            branches.append(place)
        elif function:
            end = PciDevice(normal_address(f"{place.domain}:{place.bus}:{function}"), place.root, place.bridges)
        elif end:
            devices.append(end._replace(class_id=Known(PCI_BRIDGE, _ORIGIN)))
            place, end = place._replace(bus=bus, bridges=(*place.bridges, end.bdf)), None
        else:
            place = place._replace(domain=domain or place.domain, bus=bus)
            if not place.bridges:
                place = place._replace(root=f"pci{place.domain}:{bus}")
        if len(place.bridges) > _DEEPEST:
            raise ValueError(f"the tree is more than {_DEEPEST} bridges deep")
    if not re.search(r"\.[0-7]-*$" if end else r"\]--?$", drawing):
        raise ValueError(f"a line is cut short or wrapped at {drawing[-40:]!r}")
    return [*devices, _named(end, title)] if end else devices


def _named(device: PciDevice, title: str) -> PciDevice:
    if not title:
        return device
    vendor, number, model = identify(title)
    number = number or (_EFA if "Elastic Fabric Adapter" in title else None)
    return device._replace(
        class_id=Known(_class_of(device.bdf, vendor, number, title), _ORIGIN),
        vendor=NOT_GIVEN if vendor is None else Known(vendor, _ORIGIN),
        device=NOT_GIVEN if number is None else Known(number, _ORIGIN),
        model=model,
    )


def _class_of(bdf: str, vendor: int | None, number: int | None, title: str) -> int:
    """Return a device's PCI class. The tree prints no class, so it follows from the maker and the name."""
    if vendor == NVIDIA and (number in _NVSWITCHES or "NVSwitch" in title):
        return 0x0680
    if vendor in (NVIDIA, AMD):
        # A card's other functions are its sound and its USB port.
        if not bdf.endswith(".0") or re.search(r"Audio|USB|Bridge|Port\b|SMBus|SATA", title):
            return OTHER_CLASS
        is_instinct = (number or 0) >> 8 in (0x74, 0x75) or re.search(r"Instinct|Aldebaran|Arcturus|Vanjaram", title)
        if vendor == NVIDIA:
            return 0x0302
        return 0x0380 if is_instinct else 0x0300
    if vendor == MELLANOX:
        return OTHER_CLASS if re.search(r"Management Interface|Bridge|DMA|NVMe|SNAP", title) else 0x0200
    is_efa = vendor == 0x1D0F and (number or 0) >> 4 == _EFA >> 4
    return 0x0200 if is_efa or re.search(r"Ethernet|Network", title) else OTHER_CLASS


def _with_physical_functions(tree: dict[str, PciDevice]) -> PciTree:
    """Give each virtual function its physical function, which is listed before it below the same port."""
    cards: dict[tuple[str, ...], str] = {}
    for bdf, device in tree.items():
        if "Virtual Function" not in (device.model or ""):
            cards.setdefault(device.bridges, bdf)
        elif device.bridges:
            tree[bdf] = device._replace(physical_function=cards.get(device.bridges))
    return tree


def _refuse_without_names(text: str) -> None:
    if not any(device.vendor.known or device.model for device in parse_lspci_tree(text).values()):
        raise ValueError("`lspci -t` names no device. Give the output of `lspci -tv`")


def _refuse_cut_names(text: str) -> None:
    """Raise ValueError if a device's name is cut short.

    Only its name tells what a device is, so a GPU with half a name would be lost.
    """
    titles = [title.strip() for title in re.findall(rf"(?m)-{_FUNCTION}( .*|)$", text)]
    for title in titles if any(titles) else ():
        if any(maker.startswith(title) and maker != title for maker in VENDORS):
            raise ValueError("the lines of `lspci -tv` are wrapped or cut within the devices' names. Save it to a file")


LSPCI_TREE = Tool(
    "lspci -tv",
    parse_lspci_tree,
    mark=_MARK,
    paste=InPaste(
        once=r"-\+-\[",
        only_marked=True,
        is_drawing=True,
        refuse_if_cut=_refuse_cut_names,
        refuse_if_alone=_refuse_without_names,
    ),
    sos=("pci/lspci_-tv",),
)
