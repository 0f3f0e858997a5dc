"""Defines `Fact`: a value that is known, absent or unknown, and can never be mistaken for false or zero."""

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
    """A value that was read from a host, or the reason why it could not be.

    `origin` says where the value was read or looked for, and `why` says what kept it from being known. Both are text
    for people. Code decides by `known`, `absent`, `cause` and `is_from_text`.
    """

    __slots__ = ("origin",)
    origin: str
    why = ""
    cause: Cause | None = None
    known = False
    absent = False
    is_from_text = False

    if not TYPE_CHECKING:
        # This is how `list[int]` works. `Generic` would check and copy each of the many annotations at every start.
        __class_getitem__ = classmethod(GenericAlias)

    @property
    def value(self) -> T_co:
        raise Unseen(self.origin, self.cause or self.why)

    def or_none(self) -> T_co | None:
        """Return the value, or None. Use this for display, and where None still means "not known"."""
        return None

    def assuming(self, default: T) -> T_co | T:
        """Return the value, or `default` as a guess.

        No alarm and no pass may rest on the guess, so a rule uses `value`.
        """
        return default

    def map(self, parse: Callable[[T_co], T], rejects: tuple[type[Exception], ...] = BAD_INPUT) -> "Fact[T]":
        """Return the parsed value, which is unknown if the parser rejects it. Any other error is reported as a bug."""
        return self  # type: ignore[return-value]

    def map_json(self, parse: Callable[[T_co], T]) -> "Fact[T]":
        """Like `map`, but for JSON from a capture, which may have any shape."""
        return self.map(parse, BAD_JSON)

    def if_absent(self: "Fact[T]", default: T) -> "Fact[T]":
        """Replace an absent fact with a known default. An unknown fact stays unknown."""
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
    """A value that was looked for and is not there."""

    __slots__ = ()
    why = "not present"
    absent = True

    def __init__(self, origin: str) -> None:
        self.origin = origin


class Unknown(Fact[NoReturn]):
    """A value that could not be read. `why` names no device, so that a report can group equal causes."""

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
    """Return the first fact that is known. If none is, return the preferred one with its reason."""
    if not preferred.known:
        for fallback in fallbacks:
            if (fact := fallback()).known:
                return fact
    return preferred


def derive(origin: str, compute: Callable[[], T]) -> Fact[T]:
    """Return a fact that is computed from other facts. It is unknown if one of them is."""
    try:
        return Known(compute(), origin)
    except Unseen as unseen:
        return unseen.fact


def any_holds(facts: Iterable[Fact[bool]], origin: str) -> Fact[bool]:
    """Return a fact that is true if any fact is true, otherwise unknown if any is unknown, and otherwise false."""
    answer: Fact[bool] = Known(False, origin)
    for fact in facts:
        if fact.or_none():
            return fact
        if answer.known and not fact.known:
            answer = fact
    return answer
