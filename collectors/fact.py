"""A value that is known, absent or unknown, and can never be mistaken for false or zero."""

import struct
from collections.abc import Callable, Iterable
from enum import Enum
from types import GenericAlias
from typing import TYPE_CHECKING, Generic, NoReturn, TypeVar

from hostcheck.collectors.bugs import tell_of_bug

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

BAD_INPUT = (ValueError, LookupError, ArithmeticError, struct.error)  # what a parser raises on a text or bytes
BAD_JSON = (*BAD_INPUT, TypeError, AttributeError)  # in JSON, any value may also have the wrong type


class Cause(Enum):
    """The reasons for an unknown fact that code tells apart. Snapshots store these words, so they never change."""

    NEEDS_ROOT = "needs root"
    NOT_CAPTURED = "not in the capture"
    MALFORMED = "not in the expected form"
    REFUSED = "invalid argument"
    NOT_SUPPORTED = "operation not supported"
    OVERWRITTEN = "the process has overwritten its environment"
    EITHER_PAUSE = "this driver shows PFC and global pause alike"
    ON_A_NODE = "pods bring their own libraries and settings (use nccl --pod)"
    BUG = "a bug in hostcheck"


class Unseen(Exception):
    """A needed value is not known. The rule engine turns this into "unchecked"."""

    def __init__(self, origin: str, why: str | Cause) -> None:
        self.fact = Unknown(origin, why)
        self.origin, self.why = origin, self.fact.why
        super().__init__(f"{origin}: {self.why}")


class Fact(Generic[T_co]):
    """`origin` is where the value was read or looked for; `why` says what kept it from being known.

    Both are sentences for people. Code goes by `known`, `absent`, `cause` and `is_from_text`.
    """

    __slots__ = ("origin",)
    origin: str
    why = ""
    cause: Cause | None = None
    known = False
    absent = False
    is_from_text = False

    if not TYPE_CHECKING:
        # As `list[int]` is made. `Generic` would check and copy each of the many annotations at every start.
        __class_getitem__ = classmethod(GenericAlias)

    @property
    def value(self) -> T_co:
        raise Unseen(self.origin, self.cause or self.why)

    def or_none(self) -> T_co | None:
        """For display, and for where None goes on to mean "not known"."""
        return None

    def assuming(self, default: T) -> T_co | T:
        """The value, or a guess. No alarm and no pass may rest on the guess: a rule takes `value`."""
        return default

    def map(self, parse: Callable[[T_co], T], rejects: tuple[type[Exception], ...] = BAD_INPUT) -> "Fact[T]":
        """The value parsed; unknown if the parser rejects it. Any other error is a bug, and is reported as one."""
        return self  # type: ignore[return-value]

    def map_json(self, parse: Callable[[T_co], T]) -> "Fact[T]":
        """As `map`, for JSON from a capture, which may have any shape."""
        return self.map(parse, BAD_JSON)

    def if_absent(self: "Fact[T]", default: T) -> "Fact[T]":
        """For where absence has a meaning. Unknown stays unknown."""
        return Known(default, self.origin) if self.absent else self

    def __bool__(self) -> NoReturn:
        raise TypeError("a fact has no truth value: use .value or .known")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fact):
            raise TypeError("a fact cannot be compared with a plain value: use .value")
        if type(self) is not type(other) or self.origin != other.origin:
            return False
        return bool(self.value == other.value) if self.known else self.why == other.why

    def __hash__(self) -> int:
        return hash(self.origin)

    def __str__(self) -> str:
        return f"{self.origin}: {self.assuming(self.why)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class Known(Fact[T_co]):
    __slots__ = ("value",)
    value: T_co
    known = True

    def __init__(self, value: T_co, origin: str) -> None:
        self.value = value
        self.origin = origin

    def or_none(self) -> T_co:
        return self.value

    def assuming(self, default: object) -> T_co:
        return self.value

    def map(self, parse: Callable[[T_co], T], rejects: tuple[type[Exception], ...] = BAD_INPUT) -> Fact[T]:
        try:
            return Known(parse(self.value), self.origin)
        except Unseen as unseen:
            return unseen.fact
        except rejects:
            return Unknown(self.origin, Cause.MALFORMED)
        except Exception as error:
            return bug_in(f"the reading of {self.origin!a}", error)


class FromText(Known[T_co]):
    """A list of devices from a tool's text. Unlike the kernel's own, it may show only some of them."""

    __slots__ = ()
    is_from_text = True


class Absent(Fact[NoReturn]):
    """Looked for, and not there."""

    __slots__ = ()
    why = "not present"
    absent = True

    def __init__(self, origin: str) -> None:
        self.origin = origin


class Unknown(Fact[NoReturn]):
    """Could not be read. `why` names no device, so that a report can group equal causes."""

    __slots__ = ("cause", "why")

    def __init__(self, origin: str, why: str | Cause) -> None:
        self.origin = origin
        self.why, self.cause = (why, None) if isinstance(why, str) else (why.value, why)


NOT_NEEDED = Unknown("this host", "has no device that needs it")


def bug_in(part: str, error: Exception) -> Unknown:
    return Unknown(tell_of_bug(part, error), Cause.BUG)


def require(*facts: Fact[object]) -> None:
    """Raise Unseen unless all are known."""
    for fact in facts:
        if not fact.known:
            raise Unseen(fact.origin, fact.cause or fact.why)


def first_known(preferred: Fact[T], *fallbacks: Callable[[], Fact[T]]) -> Fact[T]:
    """The first source that knows; if none does, the preferred one's reason."""
    if not preferred.known:
        for fallback in fallbacks:
            if (fact := fallback()).known:
                return fact
    return preferred


def derive(origin: str, compute: Callable[[], T]) -> Fact[T]:
    """A fact computed from others; unknown as soon as one of them is."""
    try:
        return Known(compute(), origin)
    except Unseen as unseen:
        return unseen.fact


def any_holds(facts: Iterable[Fact[bool]], origin: str) -> Fact[bool]:
    """True if one is known to hold; else unknown if one is; else false."""
    answer: Fact[bool] = Known(False, origin)
    for fact in facts:
        if fact.or_none():
            return fact
        if answer.known and not fact.known:
            answer = fact
    return answer
