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
    origin: str = ""


class Call(NamedTuple):
    """A collective, send or receive that a rank has started and not finished."""

    group: str
    sequence: int  # its number among the group's collectives
    backend: str  # "nccl" or "gloo"
    name: str  # such as "all_reduce"
    payload: str  # its elements and their type, where every rank must give the same. Otherwise it is empty
    peer: int | None  # the other end of a send or a receive, by its rank in the group
    caller: Frame | None  # the innermost frame outside PyTorch


class GroupRecord(NamedTuple):
    """One rank's part in one process group."""

    description: str
    members: Sequence[int]  # global ranks. It is empty if the dump does not list them
    last: int | None  # the number of the last collective that the dump has an entry for
    counter: int | None  # PyTorch's count of the calls that were started, which sends and receives also set
    times: Sequence[int]  # when each of the latest collectives was called, in nanoseconds. The last is `last`'s
    peers: frozenset[int]  # those that it sends to or receives from, by their ranks in the group


class Recording(NamedTuple):
    """What one rank's flight recorder held."""

    groups: Mapping[str, GroupRecord]  # by name, which is the same on all ranks
    unfinished: tuple[Call, ...]  # the oldest comes first
    latest: Call | None  # its last call, finished or not
    origin: str = ""


class Dumps(NamedTuple):
    """All the dumps that were given for one job."""

    recordings: dict[int, Recording]  # by global rank
    stacks: list[Stack]
    ras_reports: list[RasReport]  # in the order in which they were read

    @property
    def is_empty(self) -> bool:
        return not (self.recordings or self.stacks or self.ras_reports)
