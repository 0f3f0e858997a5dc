"""Each GPU's closest fabric NICs, and the one that it should use."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.numa import NumaNode
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic, unseen_devices
from hostcheck.rules.views.topology.paths import CLASSES, DISTANCE, Paths
from hostcheck.rules.views.topology.roles import Roles


class PlacedGpu(NamedTuple):
    """A GPU with the NICs, CPUs and memory that are closest to it."""

    gpu: Gpu
    numa_node: int | None
    cpus: tuple[int, ...]
    path: Fact[str]  # to its closest fabric NIC
    near: tuple[Nic, ...]  # the fabric NICs that are as good as the closest
    nic: Nic | None  # its share, when the closest are handed out evenly
    shares_socket: Fact[bool]  # with any of those

    @property
    def ids(self) -> tuple[str, ...]:
        return self.gpu.ids

    def is_near(self, nic_name: str) -> bool:
        return any(nic.name == nic_name for nic in self.near)

    def __str__(self) -> str:
        return str(self.gpu)


class Placement(NamedTuple):
    """Every GPU, placed."""

    gpus: tuple[PlacedGpu, ...]

    def groups(self) -> Mapping[tuple[str, ...], list[PlacedGpu]]:
        """GPUs by the names of the NICs that they share."""
        found: dict[tuple[str, ...], list[PlacedGpu]] = {}
        for placed in self.gpus:
            if placed.near:
                found.setdefault(tuple(nic.name for nic in placed.near), []).append(placed)
        return found

    @property
    def is_even(self) -> bool:
        """True if all GPUs are equally close to their NICs, and share them equally."""
        distances = {DISTANCE[placed.path.assuming("SYS")] for placed in self.gpus}
        loads = {max(1, len(gpus) / len(nics)) for nics, gpus in self.groups().items()}
        return len(distances) <= 1 and len(loads) <= 1


def closest_path(paths: Paths, gpu: Gpu, nics: Sequence[Nic]) -> Fact[str]:
    """Return the path to the closest NIC. It is unknown if a NIC with an unknown path could be closer."""
    found = [paths.between(gpu, nic) for nic in nics]
    best = min((path for path in found if path.known), key=lambda path: CLASSES.index(path.value), default=None)
    if best is not None and not DISTANCE[best.value]:
        return best
    missing = next((path for path in found if not path.known), best)
    return Unknown(str(gpu), "the host has no fabric NIC") if missing is None else missing


@view
def placement(host: Host, devices: Devices, paths: Paths, roles: Roles) -> Placement:
    nodes: dict[int | None, NumaNode] = {node.number: node for node in host.numa.assuming({}).values()}
    matrix = devices.vendor.matrix.or_none()
    load: Counter[str] = Counter()

    def socket(device: Gpu | Nic) -> int:
        number = paths.numa_node(device)
        return nodes[number].socket.value if number in nodes else Unknown(str(device), "its socket is not known").value

    def place(gpu: Gpu) -> PlacedGpu:
        path, number = closest_path(paths, gpu, roles.fabric), paths.numa_node(gpu)
        near = tuple(nic for nic in roles.fabric if path.known and paths.distance(gpu, nic) == DISTANCE[path.value])
        nic = min(
            (nic for nic in near if paths.between(gpu, nic).or_none() == path.value),
            key=lambda nic: (
                not nic.is_cabled,
                paths.numa_node(nic) != number and not on_socket(gpu, nic),
                load[nic.name],
            ),
            default=None,
        )
        load.update([nic.name] if nic else [])
        cpus = nodes[number].cpus.assuming(()) if number in nodes else matrix.cpus.get(str(gpu), ()) if matrix else ()
        shares_socket = path.map(lambda _: any(socket(gpu) == socket(each) for each in near))
        return PlacedGpu(gpu, number, cpus, path, near, nic, shares_socket)

    def on_socket(gpu: Gpu, nic: Nic) -> bool:
        return derive("", lambda: socket(gpu) == socket(nic)).assuming(False)

    return Placement(tuple(map(place, devices.gpus)))


@subjects
def each_gpu_with_a_fabric(devices: Devices, roles: Roles, placement: Placement) -> Iterator[PlacedGpu | Unchecked]:
    if roles.fabric or not devices.all_nics_seen.known:
        yield from unseen_devices(devices.all_gpus_seen)
    if devices.gpus:
        yield from unseen_devices(devices.all_nics_seen)
    if roles.fabric:
        yield from (placed for placed in placement.gpus if not placed.gpu.is_passed_through)
