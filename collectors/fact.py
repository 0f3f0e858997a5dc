"""A value that is known, absent or unknown, and can never be mistaken for false or zero."""

import struct
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

NEEDS_ROOT = "needs root"
NOT_CAPTURED = "not in the capture"
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error)


class Unseen(Exception):
    """A needed value is not known. The rule engine turns this into "unchecked"."""

    def __init__(self, origin: str, why: str) -> None:
        super().__init__(f"{origin}: {why}")
        self.origin = origin
        self.why = why


class Fact(Generic[T_co]):
    """`origin` is where the value was read or looked for; `why` says what kept it from being known."""

    __slots__ = ("origin",)
    origin: str
    why = ""
    known = False
    absent = False

    @property
    def value(self) -> T_co:
        raise Unseen(self.origin, self.why)

    def or_none(self) -> T_co | None:
        """For display, and for where None goes on to mean "not known"."""
        return self.value if self.known else None

    def assuming(self, default: T) -> T_co | T:
        """The value, or a guess. No alarm and no pass may rest on the guess: a rule takes `value`."""
        return self.value if self.known else default

    def map(self, parse: Callable[[T_co], T]) -> "Fact[T]":
        """The value parsed; unknown if the parser rejects it."""
        if not self.known:
            return self  # type: ignore[return-value]
        try:
            return Known(parse(self.value), self.origin)
        except Unseen as unseen:
            return Unknown(unseen.origin, unseen.why)
        except MALFORMED:
            return Unknown(self.origin, "not in the expected form")

    def if_absent(self: "Fact[T]", default: T) -> "Fact[T]":
        """For where absence has a meaning. Unknown stays unknown."""
        return Known(default, self.origin) if self.absent else self

    def __bool__(self) -> NoReturn:
        raise TypeError("a fact has no truth value: use .value or .known")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fact):
            raise TypeError("a fact cannot be compared with a plain value: use .value")
        return (type(self), self.origin, self.why, self.or_none()) == (
            type(other),
            other.origin,
            other.why,
            other.or_none(),
        )

    def __hash__(self) -> int:
        return hash(self.origin)

    def __str__(self) -> str:
        return f"{self.origin}: {self.assuming(self.why)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class Known(Fact[T_co]):
    __slots__ = ("_value",)
    known = True

    def __init__(self, value: T_co, origin: str) -> None:
        self._value = value
        self.origin = origin

    @property
    def value(self) -> T_co:
        return self._value


class Absent(Fact[NoReturn]):
    """Looked for, and not there."""

    __slots__ = ()
    why = "not present"
    absent = True

    def __init__(self, origin: str) -> None:
        self.origin = origin


class Unknown(Fact[NoReturn]):
    """Could not be read. `why` names no device, so that a report can group equal causes."""

    __slots__ = ("why",)

    def __init__(self, origin: str, why: str) -> None:
        self.origin = origin
        self.why = why


def require(*facts: Fact[object]) -> None:
    """Raise Unseen unless all are known."""
    for fact in facts:
        if not fact.known:
            raise Unseen(fact.origin, fact.why)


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
        return Unknown(unseen.origin, unseen.why)
