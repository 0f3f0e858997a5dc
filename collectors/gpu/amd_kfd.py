"""The topology that amdgpu's compute half, KFD, keeps in sysfs."""

from collections.abc import Mapping

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.gpu.amd_records import AmdReading, Peer
from hostcheck.collectors.gpu.records import VendorGpu
from hostcheck.collectors.machine.pci import DEVICES, PciTree
from hostcheck.collectors.sources.base import Source

NODES = "/sys/class/kfd/kfd/topology/nodes"
_XGMI = 11
Properties = Mapping[str, int]


def physical_address(bdf: str, tree: PciTree) -> str:
    """Return the address of a partition's GPU.

    A partition has its index in the function bits, so its own address names no device, or another one.
    """
    return bdf if bdf in tree and tree[bdf].is_gpu else f"{bdf[:-1]}0"


def read_kfd(source: Source, tree: PciTree) -> Fact[AmdReading]:
    """Return the GPUs in bus order. A device cgroup hides the nodes of the GPUs that it denies, as it does from HIP."""
    return source.listing(NODES, str.isdecimal).map(lambda names: _read_nodes(source, tree, sorted(map(int, names))))


def _read_nodes(source: Source, tree: PciTree, names: list[int]) -> AmdReading:
    nodes = {node: found for node in names if (found := _read_properties(source, f"{NODES}/{node}"))}
    compute = [node for node, found in nodes.items() if found.get("simd_count") and "location_id" in found]
    cpus = {node for node, found in nodes.items() if found.get("cpu_cores_count")}
    partitions: dict[str, list[int]] = {}
    for node in compute:
        partitions.setdefault(physical_address(_address(nodes[node]), tree), []).append(node)
    numbers = {node: number for number, bdf in enumerate(sorted(partitions)) for node in partitions[bdf]}
    gpus = []
    peers: dict[tuple[int, int], Peer] = {}
    for number, (bdf, own) in enumerate(sorted(partitions.items())):
        # Partitions share their package's links, and reading all of them would take thousands of files.
        links, is_whole = _read_links(source, own[0])
        if is_whole:
            peers |= {(number, other): Peer(is_xgmi=False) for other in range(len(partitions)) if other != number}
        for link in links:
            if link["type"] == _XGMI and (other := numbers.get(link["node_to"], number)) != number:
                peers[number, other] = Peer(True, link.get("weight"), link.get("max_bandwidth"))
        to_cpus = [(link.get("weight", 0), link["node_to"]) for link in links if link["node_to"] in cpus]
        minors = [nodes[node].get("drm_render_minor", 0) for node in own]
        unique_id = nodes[own[0]].get("unique_id")
        gpus.append(
            VendorGpu(
                number,
                bdf,
                uuid=f"GPU-{unique_id:016x}" if unique_id else None,
                numa_node=min(to_cpus)[1] if to_cpus else None,
                device_nodes=tuple(f"/dev/dri/renderD{minor}" for minor in minors if minor > 0),
                runtime_numbers=tuple(map(compute.index, own)),
                firmware=source.attribute(f"{DEVICES}/{bdf}/vbios_version").or_none() or None,
            )
        )
    is_whole = all("simd_count" in nodes.get(node, ()) for node in names)
    return AmdReading(tuple(gpus), peers, hides_nothing=bool(names) and is_whole)


def _read_links(source: Source, node: int) -> tuple[list[Properties], bool]:
    """Return the links that could be read, and whether they are all of the node's links."""
    folder = f"{NODES}/{node}/io_links"
    read = [_read_properties(source, f"{folder}/{name}") for name in source.listing(folder).assuming([])]
    links = [link for link in read if "type" in link and "node_to" in link]
    return links, 0 < len(links) == len(read)


def _read_properties(source: Source, folder: str) -> Properties:
    lines = (line.split() for line in source.text(f"{folder}/properties", limit=1 << 14).assuming("").splitlines())
    return {
        words[0]: int(words[1]) for words in lines if len(words) == 2 and words[1].isdecimal() and len(words[1]) < 21
    }


def _address(node: Properties) -> str:
    location = node["location_id"]
    return f"{node.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"
