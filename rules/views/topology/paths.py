"""How far apart GPUs and NICs are, in nvidia-smi's classes."""

from hostcheck.collectors.fact import Fact, Known, Unknown, derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.pci import PciDevice, PciTree
from hostcheck.rules.inputs import view
from hostcheck.rules.views.topology import data_direct
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic

CLASSES = ("PIX", "PXB", "PHB", "NODE", "SYS")
# One switch or several make no difference to a job.
DISTANCE = {"PIX": 0, "PXB": 0, "PHB": 1, "NODE": 2, "SYS": 3}
MEANING = {
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "the same PCIe root",
    "NODE": "another PCIe root",
    "SYS": "another NUMA node",
}


def shared_bridges(one: PciDevice, other: PciDevice) -> int:
    """Count the PCIe ports above both devices, from the root port down."""
    pairs = zip(one.bridges, other.bridges, strict=False)
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(one.bridges), len(other.bridges)))


def path_class(one: PciDevice, other: PciDevice) -> str:
    """Return the path's class, such as PIX. Raises Unseen if that needs a NUMA node that is not known."""
    if one.card == other.card:
        return "PIX"
    if shared := shared_bridges(one, other):
        return "PIX" if max(len(one.bridges), len(other.bridges)) <= shared + 1 else "PXB"
    if one.root == other.root:
        return "PHB"
    return "NODE" if one.numa_node.value == other.numa_node.value else "SYS"


class Paths:
    """The class of the PCIe path from a GPU to any other device."""

    def __init__(self, host: Host, devices: Devices) -> None:
        self._matrix = host.nvidia.view.matrix
        self._tree = host.pci.assuming({})
        self._found: dict[tuple[str, str], Fact[str]] = {}
        is_flat = bool(devices.gpus) and all(gpu.pci and len(gpu.pci.bridges) < 2 for gpu in devices.gpus)
        self.topology_file: Fact[PciTree] = host.nccl.topology_file
        described = self.topology_file.assuming({}) if is_flat and devices.is_guest.assuming(True) else {}
        self._overrides = described if any(gpu.bdf in described for gpu in devices.gpus) else {}
        self.is_hidden = devices.is_guest if is_flat and not self._overrides else Known(False, "the PCI tree")

    def place(self, device: Gpu | Nic) -> PciDevice | None:
        """Return the device's position in the PCI tree. In a guest with a flat tree, NCCL's topology file gives it."""
        return self._overrides.get(device.bdf or "", device.pci)

    def between(self, gpu: Gpu, other: Gpu | Nic) -> Fact[str]:
        key = (str(gpu), str(other))
        if (found := self._found.get(key)) is None:
            found = self._found[key] = self._compute(gpu, other, key)
        return found

    def distance(self, gpu: Gpu, nic: Nic) -> int:
        """Return a number for ranking paths. An unknown path counts as the longest."""
        return DISTANCE[self.between(gpu, nic).assuming("SYS")]

    def numa_node(self, device: Gpu | Nic) -> int | None:
        if (place := self.place(device)) and place.numa_node.assuming(-1) >= 0:
            return place.numa_node.value
        return device.numa_node if isinstance(device, Gpu) else None

    def _compute(self, gpu: Gpu, other: Gpu | Nic, key: tuple[str, str]) -> Fact[str]:
        here, there = self.place(gpu), self.place(other)
        if isinstance(other, Nic):
            there = data_direct.function_of(other, self._tree) or there
        if here and there and here.root and there.root:
            origin = self.topology_file.origin if self._overrides else "the PCI tree"
            return derive(origin, lambda: path_class(here, there))
        if self._matrix.known and (cell := self._matrix.value.cells.get(key)) in DISTANCE:
            return Known(cell, self._matrix.origin)
        return Unknown(f"the path from {gpu} to {other}", "the input does not show the PCI tree")


@view
def paths(host: Host, devices: Devices) -> Paths:
    return Paths(host, devices)
