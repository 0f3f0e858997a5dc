"""What NVIDIA's and AMD's drivers and tools say of GPUs, in the terms that both share."""

from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.machine.pci import Link

NOT_GIVEN = Unknown("the GPU", "not in this kind of input")


class VendorGpu(NamedTuple):
    """One physical GPU, however it is partitioned."""

    number: int  # the vendor tool's index
    bdf: str | None = None
    model: str | None = None
    uuid: str | None = None
    numa_node: int | None = None
    device_nodes: tuple[str, ...] = ()  # /dev/nvidia3, or /dev/dri/renderD128 and those of its partitions
    runtime_numbers: tuple[int, ...] = ()  # AMD: HIP's indices, which follow KFD's node order
    is_busy: Fact[bool] = NOT_GIVEN  # at full performance, so that a slow link is not power saving
    link: Fact[Link] = NOT_GIVEN
    max_link: Fact[Link] = NOT_GIVEN
    on_grace: bool = False  # joined to its CPU by NVLink-C2C
    in_guest: bool = False
    firmware: str | None = None  # its VBIOS
    serial: str | None = None


class Matrix(NamedTuple):
    """`nvidia-smi topo -m`. GPUs are named "GPU0", NICs by their RDMA names."""

    gpus: tuple[str, ...]
    nics: tuple[str, ...]
    cells: Mapping[tuple[str, str], str]  # both ways round: PIX, PXB, PHB, NODE, SYS, or NV<links>
    cpus: Mapping[str, tuple[int, ...]] = {}
    numa_nodes: Mapping[str, int] = {}
    memory_nodes: Mapping[str, int] = {}  # "GPU NUMA ID": the node that a Grace system makes of a GPU's own memory


class ToolFailure(NamedTuple):
    """A vendor tool that hung or failed."""

    command: str
    status: int | None  # None: it gave no answer
    message: str
    lost: tuple[str, ...] = ()  # the addresses of the GPUs that it could not reach
    finds_no_gpu: bool = False
    cannot_start: bool = False  # its library would not initialise
    has_version_mismatch: bool = False  # between the loaded driver and its libraries


class VendorView(NamedTuple):
    """What topology, placement and NCCL need from a vendor's collector."""

    gpus: tuple[VendorGpu, ...] = ()
    driver_version: Fact[str] = NOT_GIVEN
    matrix: Fact[Matrix] = NOT_GIVEN
    peer_links: Mapping[tuple[int, int], str] = {}  # by GPU numbers, both ways round: "NV18" or "XGMI"
    omits_gpus: bool = False  # the tool counts more than it was asked to show
