"""Defines `Source`, the interface through which collectors read a host."""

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
    """What a tool printed. `status` is None if hostcheck gave up because the tool hung or printed without end."""

    text: str
    error: str = ""
    status: int | None = 0

    @property
    def was_killed(self) -> bool:
        """True if another process killed the tool, as the out-of-memory killer does. That is not the tool's fault."""
        return self.status in (-1, -2, -9, -15, 137, 143)  # a shell adds 128 to the signal


class User(NamedTuple):
    """The user whose permissions apply to a read."""

    uid: int
    groups: frozenset[int] = frozenset()
    reads_everything: bool = False  # because it has a capability
    has_own_namespace: bool = False  # In a user namespace, it may have power over other users' files.


class Budget(NamedTuple):
    """The time and memory that one kind of work on users' processes may take in one reading of a live host."""

    name: str
    share_of_deadline: float
    max_bytes: int = 32 << 20  # of the texts and listings that are kept


def failure(origin: str, error: OSError) -> Fact[Any]:
    """Return the absent or unknown fact that an OSError stands for."""
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESRCH):
        return Absent(origin)
    if error.errno in (errno.EACCES, errno.EPERM):
        return Unknown(origin, Cause.NEEDS_ROOT)
    return stored_failure(origin, (error.strerror or str(error)).lower())


_CAUSES = {cause.value: cause for cause in Cause}


def stored_failure(origin: str, why: str) -> Unknown:
    """Return the unknown fact for a reason in the C library's words, which is how a snapshot stores it."""
    return Unknown(origin, _CAUSES.get(why, why))


def read_link(path: str) -> str:
    """Return a link's target. Raises FileNotFoundError if the path is not a link."""
    try:
        return os.readlink(path)
    except OSError as error:
        raise FileNotFoundError(errno.ENOENT, "") if error.errno == errno.EINVAL else error from None


def follow_links(path: str, readlink: Callable[[str], str | None], start: str = "") -> str:
    """Return `path` with every link and `..` resolved. The result never leaves the root, which is the empty string."""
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
            if target.startswith("/"):
                done = ""
            pending += target.split("/")[::-1]
    return done


class Source(ABC):
    """A host to read from. Paths are absolute, as on that host.

    No method raises: a failure is an absent or unknown fact. A `keep` argument selects the part of the answer that the
    collector needs, and only that part enters a snapshot.
    """

    live = False

    @abstractmethod
    def read(self, path: str, limit: int = MAX_READ_BYTES) -> Fact[bytes]:
        """Return the first `limit` bytes of a file.

        The default limit asks for the whole file, so a longer one is unknown in a capture.
        """

    @abstractmethod
    def listing(self, path: str, keep: Callable[[str], bool] | None = None) -> Fact[list[str]]:
        """Return the sorted names in a folder."""

    @abstractmethod
    def link(self, path: str) -> Fact[str]:
        """Return a symbolic link's target as it is written. The fact is absent if the path is not a link."""

    @abstractmethod
    def exists(self, path: str) -> Fact[bool]: ...

    @abstractmethod
    def command(self, *argv: str, keep: Filter | None = None) -> Fact[Output]:
        """Run a tool, or look up what it printed. The fact is absent if the tool is not installed."""

    @abstractmethod
    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        """Return the kernel's answer as JSON. Parse it with `map_json`."""

    def text(self, path: str, keep: Filter | None = None, limit: int = MAX_READ_BYTES) -> Fact[str]:
        """Return a file's text, without stripping it."""
        text = self.read(path, limit).map(decode)
        return text.map(keep) if keep else text

    def whole_text(self, path: str, keep: Filter, limit: int) -> Fact[str]:
        """Return the text of a file that must not be cut short. The fact is unknown if the file reaches the limit."""

        def keep_if_whole(text: str) -> str:
            if len(text.encode()) >= limit:
                raise Unseen(path, "larger than hostcheck reads")
            return keep(text)

        return self.text(path, keep_if_whole, limit)

    def constant(self, path: str, constant: Constant) -> Fact[str]:
        """Return a text that is built into a library, or "" if it has none.

        A snapshot stores that text in place of the library.
        """
        return self.read(path, _STORED_LIBRARY_BYTES).map(lambda data: search(data, constant))

    def query_part(self, query: Query, keep: Callable[[Any], Any], *arguments: str) -> Fact[Any]:
        """Return the part of a query's answer that `keep` selects."""
        return self.query(query, *arguments).map_json(keep)

    def not_recorded(self, kind: str, names: Collection[str]) -> frozenset[str]:
        """Return those of `names` that the release which made this snapshot filtered out, so that they are unknown.

        A collector whose `keep` filter selects by name calls this with all the names that it selects, and the snapshot
        stores them under `kind`. A name that ends in `*` is a prefix.
        """
        return frozenset()

    def answer_age(self, query: Query, *arguments: str) -> float:
        """Return the seconds since a query that has a refresh interval was last answered."""
        return 0

    def attribute(self, path: str) -> Fact[str]:
        """Return the stripped text of a file that holds one value. The fact is unknown if the file is empty."""
        data = self.read(path, 4096)
        if not data.known:
            return data  # type: ignore[return-value]
        text = decode(data.value).strip()
        return Known(text, path) if text and "\ufffd" not in text else Unknown(path, Cause.MALFORMED)

    def number(self, path: str, base: int = 10) -> Fact[int]:
        return self.read(path, 4096).map(lambda data: int(data, base))

    def link_name(self, path: str) -> Fact[str]:
        """Return the last part of a link's target, which is how sysfs names a driver or a parent device."""
        return self.link(path).map(lambda target: posixpath.basename(target.rstrip("/")))

    def output(self, *argv: str, keep: Filter | None = None) -> Fact[str]:
        """Return what a tool printed. The fact is unknown if the tool failed or is not installed."""
        ran = self.command(*argv, keep=keep)
        if ran.absent:
            return Unknown(ran.origin, f"{argv[0]} is not installed")
        if ran.known and ran.value.status != 0:
            return Unknown(ran.origin, f"{argv[0]} {'gave no answer' if ran.value.status is None else 'failed'}")
        return ran.map(lambda output: output.text)

    def tool(self, tool: Tool[T], **arguments: str) -> Fact[T]:
        """Run a tool and return its parsed output."""
        return self.output(*tool.argv(**arguments), keep=tool.keep).map(tool.parse)

    def stored(self, tool: Tool[T], **arguments: str) -> Fact[T]:
        """Return a tool's parsed output if a capture has it.

        The tool is never run, because on a live host the kernel gives the same facts.
        """
        return Unknown(" ".join(tool.argv(**arguments)), "not run") if self.live else self.tool(tool, **arguments)

    def stored_commands(self) -> list[str]:
        """Return the file names of the tool outputs in a capture."""
        return [] if self.live else self.listing("/commands").assuming([])

    def hostname(self) -> Fact[str]:
        return self.attribute("/proc/sys/kernel/hostname")

    def renew(self) -> None:  # noqa: B027
        """Forget what has been answered, so that the next reading of the host is fresh."""

    def unrecorded(self) -> "Source":
        """Return a source for the same host whose reads do not enter a snapshot. Use it for searches."""
        return self

    def budgeted(self, budget: Budget, owner: str) -> "Source":
        """Return a source for one task on an owner's processes, whose reads count against the budget.

        If a read hangs on a live host, only that owner's processes go unread.
        """
        return self

    def spent(self, budget: Budget, owner: str) -> float:
        """Return the share of a budget that an owner's tasks have used."""
        return 0

    def as_user(self, root: str, user: User) -> "Source":
        """Return a budgeted source that reads below `root` with a user's permissions.

        It reads only regular files there, and follows no link.
        """
        return self

    def in_sysfs_of(self, pid: int) -> "Source":
        """Return a budgeted source that reads only sysfs below /proc/PID/root, in that process's network namespace."""
        return self

    def start(self, collect: Callable[[], T]) -> Callable[[], T]:
        """Start a collector and return a function that waits for its result.

        A read that hangs cannot block that function.
        """
        result = collect()
        return lambda: result


def keep_lines(*starts: str) -> Filter:
    """Return a filter that keeps the lines that begin with one of `starts`."""
    return lambda text: "".join(line for line in text.splitlines(True) if line.startswith(starts))


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def command_file(argv: tuple[str, ...]) -> str:
    return "/commands/" + "_".join(argv).replace("/", ".")


def query_file(name: str, arguments: tuple[str, ...]) -> str:
    return "/queries/" + "_".join((name, *arguments)).replace("/", ".")[:200] + ".json"
