"""NUMA nodes, and the cores in them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown, derive
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.sources.base import Source

NODES = "/sys/devices/system/node"
_CPUS = "/sys/devices/system/cpu"


class NumaNode(NamedTuple):
    number: int
    cpus: Fact[tuple[int, ...]]
    memory_bytes: Fact[int]
    socket: Fact[int]


class Core(NamedTuple):
    socket: int
    cpus: tuple[int, ...]  # its threads


def read_nodes(source: Source) -> Fact[Mapping[int, NumaNode]]:
    names = source.listing(NODES, lambda name: name.startswith("node") and name[4:].isdecimal())
    numbers = names.map(lambda found: sorted(int(name.removeprefix("node")) for name in found))
    return numbers.map(lambda found: {number: _read_node(source, number) for number in found})


def _read_node(source: Source, number: int) -> NumaNode:
    folder = f"{NODES}/node{number}"
    cpus = source.text(f"{folder}/cpulist").map(parse_list)
    memory = source.text(f"{folder}/meminfo", limit=128).map(
        lambda text: int(text.split("MemTotal:")[1].split()[0]) << 10
    )
    socket: Fact[int] = Unknown(folder, "the node has no CPU")
    if listed := cpus.or_none():
        socket = source.number(f"{_CPUS}/cpu{listed[0]}/topology/physical_package_id")
    return NumaNode(number, cpus, memory, socket)


def read_cores(source: Source, nodes: Iterable[NumaNode]) -> Fact[tuple[Core, ...]]:
    """Return every core, in the order of its first thread.

    This reads two files per core, so it is done only on demand.
    """

    def cores() -> tuple[Core, ...]:
        found = []
        seen: set[int] = set()
        for cpu in sorted(cpu for node in nodes for cpu in node.cpus.value):
            if cpu not in seen:
                folder = f"{_CPUS}/cpu{cpu}/topology"
                threads = source.attribute(f"{folder}/thread_siblings_list").map(parse_list).value
                found.append(Core(source.number(f"{folder}/physical_package_id").value, threads))
                seen.update(threads)
        return tuple(found)

    return derive(_CPUS, cores)
