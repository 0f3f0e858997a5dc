"""The records of a job's dumps. Every command loads them; the parsers load only when a dump is read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Frame(NamedTuple):
    """One Python call in a stack."""

    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


class Stack(NamedTuple):
    """The Python stack of one process's main thread."""

    pid: int | None
    frames: tuple[Frame, ...]  # the innermost comes first
    is_active: bool  # the thread was running, and not blocked
    rank: int | None = None  # py-spy does not know these two. A file's name or a line's prefix may give them
    host: str | None = None
    origin: str = ""


class RasProcess(NamedTuple):
    """A process as RAS names it."""

    host: str  # an IP address
    pid: int  # in its own pid namespace

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


class RasRank(NamedTuple):
    """A member of one communicator."""

    number: int  # in that communicator, which is the global rank only if the communicator spans the job
    process: RasProcess | None
    gpu: int | None = None


class RasCount(NamedTuple):
    """The members of a communicator that have launched the same number of one kind of collective."""

    launched: int
    size: int  # how many members that is
    ranks: tuple[RasRank, ...]  # the text report lists only small groups


class Communicator(NamedTuple):
    """One NCCL communicator. The text report has only those with a problem, and only their unequal counts."""

    hash: str
    size: int | None
    ranks: tuple[RasRank, ...]  # all that the report names, whether they answered or not
    missing: tuple[RasRank, ...]  # those that gave no data
    errors: Mapping[RasRank, str]
    states: Mapping[RasRank, str]  # of members that differ from running ones: INIT, FINALIZE, ABORT or NOCOMM
    counts: Mapping[str, tuple[RasCount, ...]]  # by collective, such as "AllReduce"


class RasReport(NamedTuple):
    """One answer of NCCL's RAS to `STATUS`. It covers the whole job."""

    gpus: int | None  # in the whole job
    communicators: tuple[Communicator, ...]
    unresponsive: tuple[RasProcess, ...] = ()  # stopped or killed: RAS cannot tell which
    dead: tuple[RasProcess, ...] = ()  # unresponsive for about a minute
    has_data: bool = True  # False if no communicator has finished starting
    is_complete: bool = True  # False if the text ends early
    timestamp: str = ""  # only JSON has one
    origin: str = ""


class Call(NamedTuple):
    """A collective, send or receive that a rank has made."""

    group: str
    sequence: int  # its number among the group's collectives
    backend: str  # such as "nccl" or "gloo"
    name: str  # such as "all_reduce"
    payload: str  # its elements and their type, where every rank must give the same. Otherwise it is empty
    peer: int | None  # the other end of a send or a receive, by its rank in the group
    frames: tuple[Frame, ...]  # where it was called. Only pickles have them

    @property
    def holds_all(self) -> bool:
        """True if no rank can finish this call before all have entered it.

        A broadcast or a send lets some run ahead.
        """
        return any(
            word in self.name for word in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
        )


class Arrivals(NamedTuple):
    """When one rank called a sample of a group's collectives. The three columns have the same length."""

    sequences: Sequence[int]
    times: Sequence[int]  # in nanoseconds, by its host's clock
    kinds: Sequence[int]  # equal for calls of one name and size, and 0 for a barrier


class GroupRecord(NamedTuple):
    """One rank's collectives in one process group."""

    counter: str  # the group's key in `Recording.counters`. Other members usually have the same
    last: Call
    passed: int  # the number of the last call that it has finished, of those that hold all ranks
    arrivals: Arrivals


class Recording(NamedTuple):
    """What one rank's flight recorder held. A group's name is the same on all ranks."""

    groups: Mapping[str, GroupRecord]  # by name, those that it has entries for
    members: Mapping[str, Sequence[int]]  # the global ranks of each group that it lists them for
    descriptions: Mapping[str, str]
    counters: Mapping[str, int]  # the number of the last call in each group, which sends and receives also set
    unfinished: tuple[Call, ...]  # the oldest comes first
    latest: Call | None  # its last call, finished or not
    latest_at: int  # in nanoseconds
    stage: int | None  # its place in a pipeline, if it sends or receives
    origin: str = ""


class Dumps(NamedTuple):
    """All the dumps that were given for one job."""

    recordings: dict[int, Recording]  # by global rank
    stacks: list[Stack]
    ras_reports: list[RasReport]  # in the order in which they were read
    left_out: dict[str, str]  # by file, why some or all of it is not used

    @property
    def files(self) -> set[str]:
        """The files that hold one rank's dump."""
        return {dump.origin for dump in self.recordings.values()} | {stack.origin for stack in self.stacks}

    @property
    def is_empty(self) -> bool:
        return not (self.recordings or self.stacks or self.ras_reports)
