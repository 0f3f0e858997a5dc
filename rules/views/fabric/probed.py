"""What `probe` saw in its experiments across hosts."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.rules.finding import Ref

if TYPE_CHECKING:
    from hostcheck.rules.views.fabric.probed_speeds import Speeds

INCAST_SIGNALS = (
    "ecn_marked_packets",
    "cnps_sent",
    "cnps_handled",
    "cnps_ignored",
    "pause_frames_received",
    "pause_received_seconds",
    "pause_frames_sent",
    "pause_sent_seconds",
    "out_of_sequence_packets",
    "sequence_errors",
    "discards",
)


class ProbedNic(NamedTuple):
    """One host's NIC on one rail."""

    host: str
    name: str
    rail: int  # the rail's place among the host's rails
    gbps: float  # the most that its port and its PCIe links can carry
    mtu: int
    traffic_class: int | None  # the one that a job uses. None on InfiniBand
    has_plain_datagrams: bool = False  # its datagrams have no ECN bits, and all have the same UDP port

    @property
    def is_roce(self) -> bool:
        return self.traffic_class is not None

    def __str__(self) -> str:
        return f"{self.name} of {self.host}"


class Nics(NamedTuple):
    """Some NICs of some hosts, as the subject of a finding."""

    all: Sequence[ProbedNic]
    label: str = ""
    are_only_affected: bool = False  # the fault is in the network between them

    @property
    def refs(self) -> tuple[Ref, ...]:
        hosts = [Ref("host", nic.host, self.are_only_affected) for nic in self.all]
        return tuple(dict.fromkeys([*hosts, *(Ref("device", nic.name) for nic in self.all)]))

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(ref.name for ref in self.refs)

    def __str__(self) -> str:
        return self.label or f"{fold(nic.name for nic in self.all)} of {fold(nic.host for nic in self.all)}"


class Path(NamedTuple):
    """What arrived of the datagrams that one NIC sent to another. A loss has been seen twice."""

    source: ProbedNic
    target: ProbedNic
    sent: int  # on each flow
    arrived: tuple[int, ...]  # by flow
    largest: int  # the bytes of the largest datagram that arrived
    classes: tuple[int, ...] = ()  # the traffic classes that they arrived with
    hop_limits: tuple[int, ...] = ()  # their TTLs on arrival
    failure: str = ""  # why nothing could be sent

    @property
    def is_open(self) -> bool:
        return any(self.arrived)

    @property
    def lost(self) -> int:
        return max(0, self.sent * len(self.arrived) - sum(self.arrived))

    @property
    def mtu(self) -> int:
        """The size of the packets that a job would send."""
        return min(self.source.mtu, self.target.mtu)

    @property
    def crosses_rails(self) -> bool:
        return self.source.rail != self.target.rail

    def __str__(self) -> str:
        return f"from {self.source} to {self.target}"


class Transfer(NamedTuple):
    """The bandwidth from one NIC to another."""

    source: ProbedNic
    target: ProbedNic
    gbps: float
    failure: str = ""

    def __str__(self) -> str:
        return f"from {self.source} to {self.target}: {self.failure or f'{self.gbps:.4g} Gb/s'}"


class Incast(NamedTuple):
    """What happened while several NICs wrote to one. The counters are rises, by signal, of those that a NIC has."""

    target: ProbedNic
    senders: tuple[ProbedNic, ...]
    alone_gbps: float  # the sum of what each sender carried by itself
    together_gbps: float
    at_target: Mapping[str, float]
    at_senders: Mapping[str, float]
    datagrams: int  # that went through the queue at its fullest
    marked_datagrams: int


class FabricProbe(NamedTuple):
    """The results of `probe --hosts`."""

    hosts: tuple[str, ...]
    nics: tuple[ProbedNic, ...]
    paths: tuple[Path, ...]
    speeds: "Speeds"
    incasts: tuple[Incast, ...] | None  # None if they were not asked for
    must_cross_rails: bool  # NCCL_CROSS_NIC=1
    left_out: Mapping[tuple[str, str], str]  # by host and NIC, why it was not tested. The NIC is "" for a whole host


class RankEnd(NamedTuple):
    """How one rank of `probe --nccl` ended."""

    host: str
    rank: int
    result: Literal["ok", "wrong", "failed", "hung"]
    why: str = ""
    has_started: bool = False  # NCCL had finished its start-up
    bytes: int = 0  # of the largest all-reduce
    busbw: float = 0  # GB/s


class NcclRun(NamedTuple):
    """The all-reduce of `probe --nccl`."""

    ranks: tuple[RankEnd, ...]
    library: str
    ceiling: float | None  # the GB/s that the slowest host's rails can carry; None on one host
    can_fill_rails: bool  # the links between each host's GPUs are known to be faster than that

    @property
    def result(self) -> str:
        results = {rank.result for rank in self.ranks}
        return next(result for result in ("wrong", "failed", "hung", "ok") if result in results)

    @property
    def busbw(self) -> float | None:
        return min(rank.busbw for rank in self.ranks) if self.result == "ok" else None
