"""PCI devices as facts, whichever source gave them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.machine.pci_config import PciConfig

DEVICES = "/sys/bus/pci/devices"
NVIDIA, AMD, MELLANOX = 0x10DE, 0x1002, 0x15B3
_ATI_SERVER_DISPLAYS = (0x4752, 0x5159, 0x515E)  # Rage XL, Radeon 7000, ES1000
PASS_THROUGH_DRIVERS = ("vfio-pci", "pci-stub", "mlx5_vfio_pci", "nvgrace_gpu_vfio_pci", "pds_vfio_pci")
_GPU_CLASSES = {NVIDIA: (0x0300, 0x0302), AMD: (0x0300, 0x0302, 0x0380, 0x1200)}
_DATA_DIRECT = (MELLANOX, 0x2100)
_SLINGSHOT = ((0x17DB, 0x0501), (0x1590, 0x0371))  # Cassini 1 and 2
_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
NOT_GIVEN = Unknown("the PCI device", "not in this kind of input")


class Link(NamedTuple):
    speed: float  # GT/s
    width: int

    @property
    def gbps(self) -> float:
        """The rate left after line coding, in one direction."""
        coding = 0.8 if self.speed < 8 else 128 / 130 if self.speed < 64 else 242 / 256
        return self.speed * self.width * coding

    def __str__(self) -> str:
        generation = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6, 128: 7}.get(self.speed)
        return f"Gen{generation} x{self.width}" if generation else f"{self.speed:g} GT/s x{self.width}"


class PciDevice(NamedTuple):
    bdf: str
    root: str  # its host bridge, as "pci0000:17"; empty if the input does not show the tree
    bridges: tuple[str, ...]  # the ports above it, from the root port down
    class_id: Fact[int] = NOT_GIVEN  # class and subclass, as 0x0302
    vendor: Fact[int] = NOT_GIVEN
    device: Fact[int] = NOT_GIVEN
    numa_node: Fact[int] = NOT_GIVEN  # -1: the firmware gave none
    driver: Fact[str] = NOT_GIVEN
    link: Fact[Link] = NOT_GIVEN
    max_link: Fact[Link] = NOT_GIVEN
    config: Fact[PciConfig] = NOT_GIVEN
    responds: Fact[bool] = NOT_GIVEN  # false: its config space reads as all ones
    iommu_type: Fact[str] = NOT_GIVEN
    iommu_group: Fact[str] = NOT_GIVEN
    suspended: bool = False  # by runtime power management
    physical_function: str | None = None  # set on an SR-IOV virtual function
    has_virtual_functions: Fact[bool] = Known(False, "the PCI device")
    name: str | None = None  # of its RDMA device, where the input has no other place for it
    model: str | None = None
    slot: str | None = None
    adapter: str | None = None  # pairs a NIC with its data-direct function
    is_from_sysfs: bool = False
    computes: bool = False  # CUDA, ROCm or OpenCL lists it, so it is more than a display

    @property
    def is_gpu(self) -> bool:
        # Any display has class 0300, so a GPU vendor is required. NCCL's topology files may name no vendor.
        kind, vendor = self.class_id.or_none(), self.vendor.or_none()
        if self.physical_function or (vendor == AMD and self.device.or_none() in _ATI_SERVER_DISPLAYS):
            return False
        if vendor is None:
            return kind == 0x0302
        return kind in _GPU_CLASSES.get(vendor, ())

    @property
    def is_nvswitch(self) -> bool:
        return (self.vendor.or_none(), self.class_id.or_none()) == (NVIDIA, 0x0680)

    @property
    def is_data_direct(self) -> bool:
        return (self.vendor.or_none(), self.device.or_none()) == _DATA_DIRECT

    @property
    def is_slingshot(self) -> bool:
        return (self.vendor.or_none(), self.device.or_none()) in _SLINGSHOT

    @property
    def is_passed_through(self) -> bool:
        return self.driver.or_none() in PASS_THROUGH_DRIVERS

    @property
    def card(self) -> str:
        return card_of(self.bdf)


PciTree = Mapping[str, PciDevice]


def normal_address(text: str) -> str:
    """Return a PCI address as sysfs spells it, from any tool's spelling. Raises ValueError."""
    if not (match := _ADDRESS.fullmatch(text.strip().lower())):
        raise ValueError(f"not a PCI address: {text}")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


def card_of(bdf: str) -> str:
    """Return the part of an address that all functions of one card share."""
    return bdf.rpartition(".")[0]


def addresses_in(path: str) -> list[str]:
    """Return the PCI devices that a sysfs path passes through."""
    return [part for part in path.split("/") if part.count(":") == 2 and _ADDRESS.fullmatch(part)]


def gpu_vendors(pci: Fact[PciTree]) -> set[int | None]:
    return {device.vendor.or_none() for device in pci.assuming({}).values() if device.is_gpu}
