"""What one host saw of a job during a sample. These records hold only plain values, because they travel as JSON."""

from typing import NamedTuple

from hostcheck.collectors.dumps.records import Frame
from hostcheck.rules.views.progress.local import GpuLoad
from hostcheck.rules.views.progress.meetings import Meeting
from hostcheck.rules.views.traffic.libraries import LibraryTraffic


class Sighting(NamedTuple):
    """One place in the code, and how many samples found a rank there."""

    frames: tuple[Frame, ...]  # the innermost frame, and then the innermost ones of the job's own code
    looks: int


class RankSample(NamedTuple):
    """One rank. A field is None where it could not be read."""

    number: int | None
    pid: int | None  # None if the process had ended before the sample
    gpu: int | None = None
    age: float = 0  # seconds
    state: str = ""  # "stopped", "blocked" (in the kernel) or "gone", if that held throughout
    sightings: tuple[Sighting, ...] = ()  # the commonest first
    why_no_stack: str = ""
    peer_bytes: int | None = None  # over TCP, to and from what may be other ranks
    quiet_seconds: float | None = None  # since the last of those bytes
    written_bytes: int | None = None
    cpus: str = ""
    queued_share: float | None = None
    load: GpuLoad | None = None

    @property
    def looks(self) -> int:
        return sum(sighting.looks for sighting in self.sightings)


class RasSample(NamedTuple):
    """What two answers of NCCL's RAS showed. They cover the whole job."""

    has_started: bool  # a communicator has finished NCCL's start-up
    launched: int | None  # the collectives that all ranks launched between the two answers
    what: str = ""  # these four describe a fault, if RAS shows one
    fix: str = ""
    evidence: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()


class LaunchSample(NamedTuple):
    """The ranks of one launch on one host."""

    job: str  # its id on this host
    slurm_id: int | None  # by its variables
    key: str | None
    size: int | None
    ranks: tuple[RankSample, ...]
    uses_gpu_collectives: bool = False
    network_rate: float | None = None  # of its GPU collectives, in bytes per second
    still_seconds: float = 0  # for how long the host's own checks have seen it stand still
    ras: RasSample | None = None
    libraries: tuple[LibraryTraffic, ...] = ()


class HostSample(NamedTuple):
    """All that one host saw."""

    seconds: float
    launches: tuple[LaunchSample, ...] = ()
    meetings: tuple[Meeting, ...] = ()
    why_incomplete: str = ""  # why the job may have processes here that were not seen
