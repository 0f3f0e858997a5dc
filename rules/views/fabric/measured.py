"""What `probe` measured on each rail."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.rules.finding import Unchecked
from hostcheck.rules.inputs import subjects
from hostcheck.rules.views.fabric.rails import Rail

PCIE_PAYLOAD_SHARE = 0.9  # what headers leave of packets with 256 bytes of payload


class FarEnd(NamedTuple):
    """The peer's rail in a probe."""

    host: str
    rail: str
    gbps: float | None = None  # its line rate

    def __str__(self) -> str:
        return f"{self.rail} of {self.host}"


class Measurement(NamedTuple):
    """One rail's bandwidth, or why there is no figure."""

    rail: Rail
    gbps: float | None = None
    failure: str = ""  # why there is no figure
    is_unreachable: bool = False
    far_end: FarEnd | None = None  # None in loopback
    memory: str = ""  # "host", or a GPU
    note: str = ""  # why the memory is not a GPU's
    command: str = ""

    @property
    def share(self) -> float | None:
        line_rate = self.rail.gbps.or_none()
        return self.gbps / line_rate if self.gbps is not None and line_rate else None

    @property
    def ids(self) -> tuple[str, ...]:
        return self.rail.ids

    def __str__(self) -> str:
        return str(self.rail)


class Measurements(NamedTuple):
    """The results of one probe."""

    all: tuple[Measurement, ...]
    peer: str | None = None


@subjects
def each_measurement(measurements: Measurements) -> Iterator[Measurement | Unchecked]:
    yield from measurements.all
