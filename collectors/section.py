"""Defines `Section`: a part of a host's facts that is read and renewed together, and fails together."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, get_args, get_origin

from hostcheck.collectors.fact import Fact, Unknown

T = TypeVar("T")


class Section(Generic[T]):
    """`read` takes the source, and then the earlier sections that its other parameters name.

    max_age  the seconds for which `serve` keeps a reading; 0 is one cycle
    is_slow  it runs a tool, so the sections after it do not wait for it
    """

    def __init__(self, read: Callable[..., T], *, max_age: float, is_slow: bool = False) -> None:
        self.read, self.max_age, self.is_slow = read, max_age, is_slow
        self._kind = read.__annotations__["return"]
        self.needs = [name for name in read.__annotations__ if name not in ("source", "return")]

    def __get__(self, host: object, owner: type) -> T:
        """Tell mypy the section's type. This is never called, because a host's own attribute comes first."""
        raise AttributeError

    def unread(self, cause: Unknown) -> T:
        """Return the value for a reading that failed: all its facts are unknown, and all its lists are empty."""
        blank: T = _blank(self._kind, cause)
        return blank


def _blank(kind: Any, cause: Unknown) -> Any:
    if type(None) in get_args(kind) and get_origin(kind) is not Fact:
        return cause if any(get_origin(each) is Fact for each in get_args(kind)) else None
    if hasattr(kind, "_fields"):
        return kind(*(_blank(each, cause) for each in kind.__annotations__.values()))
    kind = get_origin(kind) or kind
    if kind is Fact:
        return cause
    return {} if kind is Mapping else kind()
