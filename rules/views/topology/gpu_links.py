"""How many NVLink or xGMI links each GPU has, and which GPUs they join."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown, require
from hostcheck.collectors.gpu.amd_records import Peer
from hostcheck.collectors.gpu.nvidia import Nvidia
from hostcheck.collectors.gpu.tools.nvidia_nvlink import NvLinks
from hostcheck.collectors.host import Host
from hostcheck.rules.inputs import view
from hostcheck.rules.views.topology.devices import Devices, Gpu

_MOST_NVLINKS = 18
_CUBE_MESH_LINKS = 6  # of a V100; a P100 has 4
_NVIDIA_MODULE = r"SXM|80GB HBM3|\b(H20|H200|H800|G?B[23]00)\b(?! NVL| PCIe)"
_AMD_MODULES = (0x7408, 0x740C, 0x74A0, 0x74A1, 0x74A2, 0x74A5, 0x75A0, 0x75A3)  # MI250 to MI355X
_ONE_HOP, _ONE_HOP_BETWEEN_PARTITIONS = 15, 41


class LinkedGpu(NamedTuple):
    """A GPU, and its NVLink or xGMI links."""

    gpu: Gpu
    number: int  # the vendor tool's, which differs from the report's where the tool sees only some GPUs
    active: int  # its links that work
    evidence: str
    is_module: bool  # its links are traces on a board, and not a bridge that may be left off


class GpuLinks(NamedTuple):
    """The GPUs' own interconnect. Leaves out GPUs that have no such links by make or by mode."""

    kind: str  # "NVLink" or "xGMI"
    counted: tuple[LinkedGpu, ...]
    unseen: tuple[tuple[Gpu, Fact[object]], ...]
    groups: tuple[frozenset[int], ...]  # the GPUs that reach each other, where that is known
    is_switched: bool = False
    is_comparable: bool = True  # false for a part of a cube mesh, whose GPUs differ by design

    def joins(self, gpus: Sequence[Gpu]) -> bool:
        """Return whether these links join all of these GPUs, and not only pairs of them. Raises Unseen."""
        require(*(why for gpu, why in self.unseen if gpu in gpus))
        linked = [each for each in self.counted if each.active and each.gpu in gpus]
        if len(linked) < len(gpus):
            return False
        if self.groups and not self.is_switched:
            numbers = {each.number for each in linked}
            return any(group.issuperset(numbers) for group in self.groups)
        return len(self.counted) == 2 or all(each.is_module or each.active == _MOST_NVLINKS for each in linked)


@view
def gpu_links(host: Host, devices: Devices) -> GpuLinks:
    if any(gpu.is_amd for gpu in devices.gpus):
        return _xgmi(host, devices)
    return _nvlink(host.nvidia, devices)


def _nvlink(nvidia: Nvidia, devices: Devices) -> GpuLinks:
    rows: dict[int, list[int]] = {}
    for (number, _), cell in nvidia.view.peer_links.items():
        rows.setdefault(number, []).append(int(cell[2:]))
    # Through a switch, every cell of the matrix counts the same links again.
    is_switched = nvidia.has_nvswitch or any(sum(row) > _MOST_NVLINKS for row in rows.values())
    counted = []
    unseen: list[tuple[Gpu, Fact[object]]] = []
    for gpu in devices.gpus:
        health = nvidia.health.assuming({}).get(gpu.bdf or "")
        if health and health.has_mig:
            continue
        number = gpu.details.number if gpu.details else -1
        links = nvidia.nvlinks.assuming({}).get(number)
        is_module = is_switched or bool(re.search(_NVIDIA_MODULE, gpu.model or ""))
        if links and not links.error:
            if links.rates or links.inactive or links.all_inactive:
                counted.append(LinkedGpu(gpu, number, len(links.rates), _describe(gpu, links), is_module))
        elif not nvidia.nvlinks.known and nvidia.view.matrix.known and gpu.details:
            row = rows.get(number, [0])
            count = max(row) if is_switched else sum(row)
            counted.append(LinkedGpu(gpu, number, count, f"nvidia-smi topo -m: {gpu} has {count} NVLinks", is_module))
        elif links or (is_module and nvidia.nvlinks.known) or not gpu.details:
            unseen.append((gpu, Unknown(nvidia.nvlinks.origin, nvidia.nvlinks.why or "shows no state for this GPU")))
        elif not nvidia.nvlinks.known:
            unseen.append((gpu, nvidia.nvlinks))
    best = max((each.active for each in counted), default=0)
    # A matrix shows only the links among the GPUs that it lists, so it takes a whole board to compare them.
    is_whole_board = len(counted) >= 8 or (best == _CUBE_MESH_LINKS and (nvidia.nvlinks.known or len(counted) == 4))
    is_bridged = bool(rows) and all(len(row) == 1 and row[0] > 2 for row in rows.values())
    is_comparable = is_switched or is_whole_board or is_bridged or best > _CUBE_MESH_LINKS
    groups = _groups(nvidia.view.peer_links)
    return GpuLinks("NVLink", tuple(counted), tuple(unseen), groups, is_switched, is_comparable)


def _describe(gpu: Gpu, links: NvLinks) -> str:
    down = ", ".join(map(str, links.inactive)) or ("all" if links.all_inactive else "none")
    return f"nvidia-smi nvlink -s: {gpu} has {len(links.rates)} active links; inactive: {down}"


def _xgmi(host: Host, devices: Devices) -> GpuLinks:
    peers = host.amd.peers
    numbers = [gpu.number for gpu in host.amd.view.gpus]
    rows: dict[int, list[Peer]] = {}
    unseen: list[tuple[Gpu, Fact[object]]] = []
    for gpu in devices.gpus:
        pairs = [(gpu.details.number, other) for other in numbers if other != gpu.details.number] if gpu.details else []
        if pairs and peers.known and all(pair in peers.value for pair in pairs):
            rows[pairs[0][0]] = [peers.value[pair] for pair in pairs]
        else:
            unseen.append((gpu, Unknown(peers.origin, peers.why or "shows only some of this GPU's links")))
    is_counted = _is_direct if _is_whole_mesh(rows) else lambda peer: peer.is_xgmi
    counted = []
    for gpu in devices.gpus:
        if gpu.details and (row := rows.get(gpu.details.number)):
            count = sum(map(is_counted, row))
            is_module = bool(gpu.pci and gpu.pci.device.or_none() in _AMD_MODULES) and not devices.is_guest.assuming(
                False
            )
            evidence = f"{peers.origin}: {gpu} has an xGMI link to {count} of {len(row)} other GPUs"
            counted.append(LinkedGpu(gpu, gpu.details.number, count, evidence, is_module))
    return GpuLinks("xGMI", tuple(counted), tuple(unseen), _groups(host.amd.view.peer_links))


def _is_direct(peer: Peer) -> bool:
    if peer.weight is None:
        return peer.is_xgmi and peer.bandwidth != 0
    return peer.is_xgmi and (peer.weight <= _ONE_HOP or peer.weight == _ONE_HOP_BETWEEN_PARTITIONS)


def _is_whole_mesh(rows: Mapping[int, list[Peer]]) -> bool:
    """Tell whether the GPUs' link counts can be compared. On a part of an MI250 board, they differ by design."""
    direct = [list(filter(_is_direct, row)) for row in rows.values()]
    is_uniform = len({peer.bandwidth for row in direct for peer in row}) == 1
    return bool(any(direct)) and (
        len(rows) >= 8 or (is_uniform and any(len(row) == len(rows) - 1 >= 3 for row in direct))
    )


def _groups(pairs: Iterable[tuple[int, int]]) -> tuple[frozenset[int], ...]:
    groups: list[frozenset[int]] = []
    for pair in pairs:
        touched = [group for group in groups if not group.isdisjoint(pair)]
        groups = [group for group in groups if group not in touched] + [frozenset(pair).union(*touched)]
    return tuple(groups)
