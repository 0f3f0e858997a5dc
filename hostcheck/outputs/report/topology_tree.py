"""Sockets, roots, switches, GPUs and NICs as a tree, for any output to draw."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hostcheck.checking import Report
from hostcheck.collectors.machine.pci import PciDevice
from hostcheck.collectors.ranges import write_ranges
from hostcheck.rules.finding import Finding
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.pcie_hops import is_in_gpu_package
from hostcheck.rules.views.topology.roles import Roles

NodeKind = Literal["numa", "root", "switch", "gpu", "nic"]


class Node(NamedTuple):
    kind: NodeKind
    name: str
    detail: str = ""
    bdf: str | None = None
    link: str | None = None  # the PCIe link above it
    is_fabric: bool = False
    faults: tuple[Finding, ...] = ()  # the alarms that name it, gravest first
    children: tuple["Node", ...] = ()


def topology_tree(report: Report) -> list[Node]:
    """Return one tree for each NUMA node. A device whose PCIe position is not known is a direct child."""
    return _Builder(report).build()


class _Place(NamedTuple):
    device: Gpu | Nic
    steps: tuple[tuple[NodeKind, str], ...]  # its root, then each switch by its upstream port
    link_of: PciDevice | None  # where its own link is read


class _Builder:
    def __init__(self, report: Report) -> None:
        self._views, self._host = report.views, report.host
        self._tree = report.host.pci.assuming({})
        self._alarms = [finding for finding in report.outcome.findings if finding.is_alarm]

    def build(self) -> list[Node]:
        devices, by_node = self._views[Devices], dict[int | None, list[_Place]]()
        ends: list[Gpu | Nic] = [*devices.gpus, *devices.nics]
        for device in ends:
            by_node.setdefault(self._views[Paths].numa_node(device), []).append(self._place(device))
        return [self._numa(number, by_node[number]) for number in sorted(by_node, key=lambda n: (n is None, n))]

    def _place(self, device: Gpu | Nic) -> _Place:
        place = self._views[Paths].place(device)
        if not place or not place.root:
            return _Place(device, (), device.pci)
        switches = list(place.bridges[1::2])
        package = [bdf for bdf in switches if bdf in self._tree and is_in_gpu_package(self._tree[bdf])]
        if not isinstance(device, Gpu):
            package = []
        steps: list[tuple[NodeKind, str]] = [("switch", bdf) for bdf in switches if bdf not in package]
        return _Place(device, (("root", place.root), *steps), self._tree[package[0]] if package else device.pci)

    def _numa(self, number: int | None, places: list[_Place]) -> Node:
        node = self._host.numa.assuming({}).get(-1 if number is None else number)
        name = "NUMA node not known" if number is None else f"NUMA node {number}"
        details = [f"CPUs {write_ranges(node.cpus.value)}"] if node and node.cpus.or_none() else []
        if node and node.memory_bytes.known:
            details.append(f"{node.memory_bytes.value / 2**30:.0f} GiB")
        if node and node.socket.known:
            name = f"socket {node.socket.value}, {name}"
        children = tuple(self._level(places, 0))
        return Node("numa", name, ", ".join(details), faults=self._faults(f"numa:{number}"), children=children)

    def _level(self, places: list[_Place], depth: int) -> Iterator[Node]:
        yield from (self._leaf(place) for place in places if len(place.steps) == depth)
        below: dict[tuple[NodeKind, str], list[_Place]] = {}
        for place in places:
            if len(place.steps) > depth:
                below.setdefault(place.steps[depth], []).append(place)
        for (kind, key), group in sorted(below.items()):
            children, port = tuple(self._level(group, depth + 1)), self._tree.get(key)
            if kind == "root":
                yield Node(kind, f"root {key.removeprefix('pci')}", children=children)
                continue
            ports = [bdf for bdf, device in self._tree.items() if device.bridges[-1:] == (key,)] if self._alarms else []
            link = port and port.link.map(str).or_none()
            yield Node(kind, "switch", "", port and key, link, faults=self._faults(key, *ports), children=children)

    def _leaf(self, place: _Place) -> Node:
        device = place.device
        link = place.link_of and place.link_of.link.map(str).or_none()
        if isinstance(device, Gpu):
            return Node("gpu", str(device), device.model or "", device.bdf, link, faults=self._faults(*device.ids))
        is_fabric = self._views[Roles].of(device) == "fabric"
        rate = f"{device.gbps:g} Gb/s {device.link_layer or ''}".strip() if device.gbps else ""
        netdevs = [port.netdev for port in device.ports[:1] if port.netdev]
        details = [*netdevs, rate if device.is_cabled else "down", "" if is_fabric else "not fabric"]
        return Node(
            "nic", device.name, ", ".join(filter(None, details)), device.bdf, link, is_fabric, self._faults(*device.ids)
        )

    def _faults(self, *ids: str) -> tuple[Finding, ...]:
        return tuple({each.rule: each for each in self._alarms if not set(ids).isdisjoint(each.subjects)}.values())
