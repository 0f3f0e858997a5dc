"""What a collector may ask of a host."""

import errno
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from hostcheck.collectors.fact import Absent, Cause, Fact, Known, Unknown, Unseen
from hostcheck.collectors.sources.elf import Constant, search
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.tool import Tool

T = TypeVar("T")
Filter = Callable[[str], str]

DEADLINE = 10.0  # seconds
MAX_READ_BYTES = 32 << 20
MAX_LINK_HOPS = 40
_STORED_LIBRARY_BYTES = 16 << 20  # a library's constants come before its GPU code


class Output(NamedTuple):
    """What a tool printed. `status` is None if it was given up on: it hung, or printed without end."""

    text: str
    error: str = ""
    status: int | None = 0

    @property
    def was_killed(self) -> bool:
        """By someone else, as by the kernel for memory. That is no answer, and no fault of the tool."""
        return self.status in (-1, -2, -9, -15, 137, 143)  # a shell adds 128 to the signal


class User(NamedTuple):
    """Whose permissions hold for a read."""

    uid: int
    groups: frozenset[int] = frozenset()
    reads_everything: bool = False  # by a capability
    has_own_namespace: bool = False  # in which it may have powers over some files that are not its own


class Budget(NamedTuple):
    """What one kind of work on users' processes may take in one reading of a live host."""

    name: str
    share_of_deadline: float
    max_bytes: int = 32 << 20  # of the texts and listings that are kept


def failure(origin: str, error: OSError) -> Fact[Any]:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESRCH):
        return Absent(origin)
    if error.errno in (errno.EACCES, errno.EPERM):
        return Unknown(origin, Cause.NEEDS_ROOT)
    return stored_failure(origin, (error.strerror or str(error)).lower())


_CAUSES = {cause.value: cause for cause in Cause}


def stored_failure(origin: str, why: str) -> Unknown:
    """From a reason as the C library words it, and as a snapshot stores it."""
    return Unknown(origin, _CAUSES.get(why, why))


def read_link(path: str) -> str:
    """As os.readlink, but a path that is no link is not there."""
    try:
        return os.readlink(path)
    except OSError as error:
        raise FileNotFoundError(errno.ENOENT, "") if error.errno == errno.EINVAL else error from None


def follow_links(path: str, readlink: Callable[[str], str | None], start: str = "") -> str:
    """`path` with no link or `..` left in it. Nothing leads above the root, which is spelled ""."""
    done, pending, hops = start, path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            done = done.rpartition("/")[0]
        elif part and part != ".":
            target = readlink(f"{done}/{part}")
            if target is None:
                done = f"{done}/{part}"
                continue
            if (hops := hops + 1) > MAX_LINK_HOPS:
                raise OSError(errno.ELOOP, "too many levels of symbolic links")
            done = "" if target.startswith("/") else done
            pending += target.split("/")[::-1]
    return done


class Source(ABC):
    """A host. Paths are absolute, as on that host. No method raises: a failure is an absent or unknown fact.

    A `keep` argument says what of the answer the collector needs, and only that enters a snapshot.
    """

    live = False

    @abstractmethod
    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        """The first `limit` bytes of a file. With the default, all of it: in a capture, a longer one is unknown."""

    @abstractmethod
    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        """The names in a folder, sorted."""

    @abstractmethod
    def link(self, path: str) -> Fact[str]:
        """A symbolic link's target, as written. Absent if the path is no link."""

    @abstractmethod
    def exists(self, path: str) -> Fact[bool]: ...

    @abstractmethod
    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        """Run a tool, or look up what it printed. Absent if it is not installed."""

    @abstractmethod
    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        """The kernel's answer, as JSON. Take it apart with `map_json`."""

    def text(self, path: str, keep: Filter | None = None, limit: int = MAX_READ_BYTES) -> Fact[str]:
        """A file's text, as it is."""
        text = self.read(path, limit).map(decode)
        return text.map(keep) if keep else text

    def whole_text(self, path: str, keep: Filter, limit: int) -> Fact[str]:
        """As `text`, for a file of which a part would mislead. One that reaches the limit is unknown."""

        def keep_if_whole(text: str) -> str:
            if len(text.encode()) >= limit:
                raise Unseen(path, "larger than hostcheck reads")
            return keep(text)

        return self.text(path, keep_if_whole, limit)

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        """A text that is built into a library; empty if it has none. A snapshot holds that text as the whole file."""
        return self.read(path, _STORED_LIBRARY_BYTES).map(lambda data: search(data, constant))

    def query_part(self, query: Query, keep: Callable[[Any], Any], *arguments: str) -> Fact[Any]:
        """What `keep` leaves of a query's answer."""
        return self.query(query, *arguments).map_json(keep)

    def not_recorded(self, kind: str, names: Collection[str]) -> frozenset[str]:
        """Return those of `names` that the release which made this snapshot filtered out, so that they are unknown.

        A collector whose `keep` filter selects by name calls this with all the names that it selects, and the snapshot
        stores them under `kind`. A name that ends in `*` is a prefix.
        """
        return frozenset()

    def answer_age(self, query: Query, *arguments: str) -> float:
        """The seconds since a query with a pace was last answered."""
        return 0

    def attribute(self, path: str) -> Fact[str]:
        """A one-value file, stripped. An empty one is unknown."""
        data = self.read(path, 4096)
        if not data.known:
            return data  # type: ignore[return-value]
        text = decode(data.value).strip()
        return Known(text, path) if text and "\ufffd" not in text else Unknown(path, Cause.MALFORMED)

    def number(self, path: str, base: int = 10) -> Fact[int]:
        return self.read(path, 4096).map(lambda data: int(data, base))

    def link_name(self, path: str) -> Fact[str]:
        """The last part of a link's target: sysfs names a driver or a parent device this way."""
        return self.link(path).map(lambda target: posixpath.basename(target.rstrip("/")))

    def output(self, *argv: str, keep: Filter | None = None) -> Fact[str]:
        """The text of a tool that succeeded."""
        ran = self.command(*argv, keep=keep)
        if ran.absent:
            return Unknown(ran.origin, f"{argv[0]} is not installed")
        if ran.known and ran.value.status != 0:
            return Unknown(ran.origin, f"{argv[0]} {'gave no answer' if ran.value.status is None else 'failed'}")
        return ran.map(lambda output: output.text)

    def tool(self, tool: Tool[T], **arguments: str) -> Fact[T]:
        """What a tool says, parsed."""
        return self.output(*tool.argv(**arguments), keep=tool.keep).map(tool.parse)

    def stored(self, tool: Tool[T], **arguments: str) -> Fact[T]:
        """As `tool`, if a capture has its text. Never runs it: live, the kernel gives the same facts."""
        return Unknown(" ".join(tool.argv(**arguments)), "not run") if self.live else self.tool(tool, **arguments)

    def stored_commands(self) -> list[str]:
        """The file names of the tool outputs in a capture."""
        return [] if self.live else self.listing("/commands").assuming([])

    def hostname(self) -> Fact[str]:
        return self.attribute("/proc/sys/kernel/hostname")

    def renew(self) -> None:  # noqa: B027
        """Forget what has been answered, so that the next reading of the host is fresh."""

    def unrecorded(self) -> "Source":
        """The same host, for a search whose misses do not belong in a snapshot."""
        return self

    def budgeted(self, budget: Budget, owner: str) -> "Source":
        """The same host, for one step of the work on someone's processes. Live, a hang costs only that owner's."""
        return self

    def spent(self, budget: Budget, owner: str) -> float:
        """The share of a budget that an owner's turns have taken."""
        return 0

    def as_user(self, root: str, user: User) -> "Source":
        """In a turn: below `root` only regular files are read, through no link, and only if the user may read them."""
        return self

    def in_sysfs_of(self, pid: int) -> "Source":
        """In a turn: below /proc/PID/root only sysfs is read, as from that process's network namespace."""
        return self

    def start(self, collect: Callable[[], T]) -> Callable[[], T]:
        """Begin a collector and return a function that waits for it. Live, no read that hangs can hold it up."""
        result = collect()
        return lambda: result


def keep_lines(*starts: str) -> Filter:
    """A filter for the lines that begin with one of these."""
    return lambda text: "".join(line for line in text.splitlines(True) if line.startswith(starts))


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def command_file(argv: tuple[str, ...]) -> str:
    return "/commands/" + "_".join(argv).replace("/", ".")


def query_file(name: str, arguments: tuple[str, ...]) -> str:
    return "/queries/" + "_".join((name, *arguments)).replace("/", ".")[:200] + ".json"
