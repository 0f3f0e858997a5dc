"""RDMA devices as facts, whichever source gave them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from hostcheck.collectors.fact import Fact, Unknown

ETHERNET, INFINIBAND = "Ethernet", "InfiniBand"
ROCE_V1, ROCE_V2 = "IB/RoCE v1", "RoCE v2"
NOT_GIVEN = Unknown("the RDMA device", "not in this kind of input")


class Gid(NamedTuple):
    address: bytes  # 16 of them
    type: str | None = None  # ROCE_V1 or ROCE_V2
    netdev: str | None = None

    @property
    def is_ipv4(self) -> bool:
        return self.address[:12] == bytes(10) + b"\xff\xff"

    @property
    def is_routable(self) -> bool:
        return any(self.address) and self.address[:8] != b"\xfe\x80" + bytes(6)

    @property
    def is_routable_v2(self) -> bool:
        """True if the GID is routable and of RoCE v2, which is what a job needs."""
        return self.is_routable and self.type == ROCE_V2

    def __str__(self) -> str:
        import ipaddress

        return f"{ipaddress.ip_address(self.address[12:] if self.is_ipv4 else self.address)} ({self.type})"


class RdmaPort(NamedTuple):
    number: int
    state: Fact[str] = NOT_GIVEN  # DOWN, INIT, ARMED, ACTIVE
    physical_state: Fact[str] = NOT_GIVEN  # LinkUp, Polling, Disabled ...
    link_layer: Fact[str] = NOT_GIVEN  # ETHERNET, INFINIBAND, or "Unknown" as on EFA
    gbps: Fact[float] = NOT_GIVEN
    gids: Fact[Mapping[int, Gid]] = NOT_GIVEN  # the entries in use, by index
    netdev: str | None = None  # its own interface, which may be a bond; VLANs show in the GIDs
    mtu: Fact[int] = NOT_GIVEN  # the active RDMA MTU
    is_asked_about: bool = False  # known only from a text of its QoS, so judged as if it were active
    is_representor: bool = False  # in switchdev, the embedded switch's port for a function

    @property
    def lacks_gid_table(self) -> bool:
        """True for an Ethernet port without a GID table, which cannot carry RoCE."""
        return self.gids.absent and self.link_layer.or_none() == ETHERNET


class RdmaDevice(NamedTuple):
    name: str
    ports: tuple[RdmaPort, ...]
    bdf: str | None = None
    driver: str | None = None  # the family of its verbs provider: mlx5, bnxt_re, irdma, ionic, efa, rxe ...
    board: Fact[str] = NOT_GIVEN
    firmware: Fact[str] = NOT_GIVEN
    driver_version: Fact[str] = NOT_GIVEN  # of its PCI driver; absent for most that come with the kernel
    adapter: Fact[str] = NOT_GIVEN  # the system image GUID, which the devices of one adapter share
    has_guid: Fact[bool] = NOT_GIVEN  # its node GUID is not zero
    verbs_node: Fact[str] = NOT_GIVEN  # as "uverbs0"; empty if it has none
    is_internal: bool = False  # it manages a GPU board's NVSwitches, and must not be polled
    is_iwarp: bool = False  # RDMA over TCP, which needs no lossless network
    manages_planes: bool = False  # XDR's second device on a function, with a port for each plane of the first's
    physical_function: str | None = None  # of a virtual function, where the host has it
    physical_netdevs: tuple[str, ...] = ()  # that function's, which alone have DCB and the wire's counters
    plugin: Fact[str] = NOT_GIVEN  # the NCCL plugin that it needs, in a folder where that is usually installed


RdmaDevices = tuple[RdmaDevice, ...]
PortKey = tuple[str, int]  # RDMA device name and port number


def ports_in_use(rdma: Fact[RdmaDevices]) -> Iterator[tuple[RdmaDevice, RdmaPort]]:
    for device in rdma.assuming(()):
        if not device.is_internal and not device.manages_planes:
            ports = (port for port in device.ports if not port.is_representor)
            yield from ((device, port) for port in ports if port.state.or_none() != "DOWN")


Record = TypeVar("Record", RdmaDevice, RdmaPort)


def by_name(records: Iterable[Record]) -> list[list[Record]]:
    """Group devices by name, or ports by number."""
    groups: dict[object, list[Record]] = {}
    for record in records:
        groups.setdefault(record[0], []).append(record)
    return list(groups.values())
