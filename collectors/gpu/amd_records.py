"""What KFD, `rocm-smi` and `amd-smi` each say of AMD GPUs, in one form."""

from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.gpu.records import VendorGpu


class Peer(NamedTuple):
    """The way from one GPU to another."""

    is_xgmi: bool
    weight: int | None = None  # 15 for each xGMI hop
    bandwidth: int | None = None  # MB/s; 0 where there is no direct link, and between partitioned GPUs


class XgmiPorts(NamedTuple):
    gbps: float | None = None  # of each link
    up: int | None = None
    down: int = 0
    tool: str = "amd-smi xgmi"


class AmdReading(NamedTuple):
    """What one source says of AMD GPUs, keyed by GPU number. A pair that is not listed is unknown."""

    gpus: tuple[VendorGpu, ...] = ()
    peers: Mapping[tuple[int, int], Peer] = {}
    ports: Mapping[int, XgmiPorts] = {}
    driver_version: str | None = None
    hides_nothing: bool = False  # KFD's every node could be read, so a GPU that it lacks has not started
