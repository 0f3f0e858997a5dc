"""What a job's logs say. Every command loads these records; the readers load only when a log is read."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hostcheck.collectors.dumps.records import Dumps

DEFAULT_GROUP = "0"  # PyTorch's process group of all ranks
# Values of `Error.progress`. A scheduler's closing statistics are shorter than a step.
FEW_LINES, STEP, SURVIVAL = 10, 60, 240


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text}"


class LogMessage(NamedTuple):
    """What a message says. Its kind is a signature's name or a kind from `nccl_messages`, and may have a value."""

    kind: str
    value: str = ""


class StartUp(NamedTuple):
    """One host's part in setting up one communicator."""

    ranks: int
    is_finished: bool  # by any process of the host
    line: Line


class HostMessages(NamedTuple):
    lines: dict[LogMessage, Line]  # the first of each
    processes: dict[str, set[LogMessage]]  # by pid
    ranks: dict[int, set[int]]  # by the size of their communicator
    start_ups: dict[str, StartUp]  # by the communicator's id, in order

    @classmethod
    def empty(cls) -> "HostMessages":
        return cls({}, {}, {}, {})


class Timeout(NamedTuple):
    """A call that a rank waited in until PyTorch's watchdog gave up."""

    rank: int | None  # in the job. PyTorch prints it from 2.2
    group_rank: int
    sequence: int
    operation: str
    elements: tuple[int, int] | None  # in and out
    seconds: int
    clock: int | None  # seconds into the year, on its host
    line: Line
    group: str | None = None


class Progress(NamedTuple):
    """How far a rank had come in one process group."""

    enqueued: int
    completed: int
    line: Line


class Writer(NamedTuple):
    """The process that a line is from or about, as far as the line shows."""

    rank: int | None = None  # in the job
    local_rank: int | None = None  # on its host
    task: int | None = None  # of srun or mpirun. It is the rank unless each task starts several
    host: str | None = None
    pid: str | None = None


# exit: a report that a process exited or got a signal. fatal: a message that its process never survives.
# uncaught: one that it rarely survives. logged: an exception that something may have caught.
# mention: the last line before an exit that speaks of an error.
ErrorKind = Literal["exit", "fatal", "uncaught", "logged", "mention"]


class Error:
    """An exception, an abort or a bad exit. The lines after it complete the record."""

    def __init__(
        self,
        kind: ErrorKind,
        line: Line,
        writer: Writer,
        clock: int | None = None,
        *,
        code: int | None = None,
        frame: str | None = None,
    ) -> None:
        self.kind, self.line, self.writer = kind, line, writer
        self.clock = clock  # seconds into the year, on its host
        self.code = code  # of an exit. It is negative for a signal
        self.frame = frame  # the file and line of the code that raised it
        self.details: list[str] = []  # the next few lines of the same process
        self.is_after_timeout = False  # in its file
        self.progress = 0  # how much of the job's ordinary output came after it. A plain line counts 1
        self.led_to: Error | None = None  # the exception that was raised while this one was handled

    @property
    def last(self) -> "Error":
        """The last exception of the chain that this one began."""
        error = self
        while error.led_to:
            error = error.led_to
        return error

    @property
    def is_survived(self) -> bool:
        """True if the job went on for longer than the other ranks could have without this one."""
        return self.progress >= SURVIVAL

    @property
    def is_final(self) -> bool:
        """True if a process of the job has certainly ended, and not just some other program."""
        writer = self.writer
        return self.kind in ("exit", "fatal") and (writer.rank, writer.local_rank, writer.task) != (None, None, None)


class Exit(NamedTuple):
    """An entry of torchrun's closing summary."""

    host: str
    local_rank: int
    code: int
    is_first: bool  # on its host
    is_after_timeout: bool  # in its file
    clock: int | None
    line: Line


# damaged: a timeout's line that is cut or torn. signalled: another rank's timeout. waited: a timeout with no call.
# start-up: a wait for the other ranks to join. unique-id: a wait for the id of a new NCCL communicator.
SignKind = Literal["damaged", "signalled", "waited", "start-up", "unique-id"]


class Sign(NamedTuple):
    """A line that shows a timeout, but not the call."""

    kind: SignKind
    rank: int | None


class Attempt(NamedTuple):
    """What PyTorch and torchrun said between two restarts of a job. Ranks are those of the whole job."""

    timeouts: dict[tuple[int | None, int], Timeout]  # the first, by rank and rank in the group
    progress: dict[tuple[int, str], Progress]  # the first, by rank and group
    errors: dict[tuple[str, Writer], list[Error]]  # by file and writer, the first few
    exits: dict[int, Exit]
    stuck: dict[int | None, Line]  # processes whose watchdog itself stopped
    lagging: dict[int, Line]  # by rank in the group, as TORCH_NCCL_DESYNC_DEBUG reports them
    signs: dict[Sign, Line]
    labels: dict[int, str]  # by rank, what a launcher such as pdsh put before its lines

    @property
    def has_hung(self) -> bool:
        return bool(self.timeouts or self.stuck or self.signs)

    @property
    def first_timeout(self) -> Timeout | None:
        return next(iter(self.timeouts.values()), None)

    @property
    def entries(self) -> int:
        reports = len(self.timeouts) + len(self.progress) + len(self.lagging) + len(self.signs)
        return reports + len(self.exits)


class BenchmarkRow(NamedTuple):
    """A row of nccl-tests' table."""

    size: int  # bytes
    bus_bandwidth: float  # GB/s, the better of in-place and out-of-place
    line: Line


class BenchmarkRun(NamedTuple):
    """One run of nccl-tests or rccl-tests."""

    line: Line  # its first
    collective: str | None  # as "all_reduce"
    columns: str  # what its rows show of the test: type, operation and the like
    gpus: Mapping[str, int]  # by host
    model: str
    groups: int  # more than one with NCCL_TESTS_SPLIT
    largest: Mapping[int, BenchmarkRow]  # the last few rows, by size
    peak: BenchmarkRow | None
    is_finished: bool
    is_mixed: bool  # with the output of another run
    wrong: tuple[Line, ...]  # lines that report wrong results
    failure: Line | None
    below_minimum: Line | None  # the average missed NCCL_TESTS_MIN_BW


class Log:
    """Everything that was read from a job's logs.

    Lines that name no host are kept under their file's name, in `unnamed`.
    """

    def __init__(self) -> None:
        self.files: list[str] = []
        self.hosts: dict[str, HostMessages] = {}
        self.unnamed: dict[str, HostMessages] = {}
        # By file, then by host and pid: the size of the process's largest communicator, and its rank in that.
        self.processes: dict[str, dict[tuple[str, str], tuple[int, int]]] = {}
        self.communicators: dict[str, set[str]] = {}  # by file, the ids that NCCL gave them
        self.whole_names: set[str] = set()  # of hosts, seen at least once where no other output was glued to them
        self.torn_stages = 0  # lines about a start-up that lost their beginning or their end
        self.attempts: dict[int, Attempt] = {}  # by the number of restarts before each
        self.runs: list[BenchmarkRun] = []
        self.unread: dict[str, str] = {}  # by file, why some or all of it was left out
        self.dumps = Dumps({}, [], [], self.unread)
        self.mentions_gloo = False
        self.mentions_nccl = False  # in any line, such as a program's list of its own options
        self.omits_repeats = False  # Ray prints one of several like lines, so a missing line proves nothing

    @property
    def is_empty(self) -> bool:
        return not self.hosts and not self.unnamed

    def host(self, name: str) -> HostMessages:
        return self.hosts.get(name) or self.hosts.setdefault(name, HostMessages.empty())
