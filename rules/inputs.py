"""Hands each rule and view the arguments that its annotations name.

A module that defines views or rules must not postpone its annotations: they are read as classes.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

from hostcheck.collectors.fact import Unknown, Unseen, bug_in

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_views: dict[type, Callable[..., Any]] = {}
_subject_lists: dict[type, Callable[..., Iterable[Any]]] = {}


def view(build: F) -> F:
    """Declare how the function's return type is computed from other views."""
    _views[build.__annotations__["return"]] = build
    return build


def subjects(enumerate_them: F) -> F:
    """Declare a kind of subject, returned as `Iterator[Gpu]` or `Iterator[Gpu | Unchecked]`.

    A rule whose first argument is of that kind runs once for each.
    """
    (item,) = get_args(enumerate_them.__annotations__["return"])
    _subject_lists[(get_args(item) or (item,))[0]] = enumerate_them
    return enumerate_them


def argument_types(function: Callable[..., Any]) -> list[type]:
    return [kind for name, kind in function.__annotations__.items() if name != "return"]


def is_subject(kind: type) -> bool:
    return kind in _subject_lists


class Views:
    """One run's inputs, and what has been computed from them. `views[Topology]` is the topology."""

    def __init__(self, *given: object) -> None:
        self._done: dict[object, Any] = {type(value): value for value in (*given, self)}
        self.failures: dict[str, Unknown] = {}  # by part, the bugs that `attempt` has met

    def __getitem__(self, kind: type[T]) -> T:
        """Raises Unseen if the view needs a fact that is not known."""
        found: T = self._once(kind, lambda: self._call(_views[kind]))
        return found

    def each(self, kind: type[T]) -> list[Any]:
        """The subjects of a kind, with an Unchecked for each that cannot be told."""
        found: list[Any] = self._once((kind,), lambda: list(self._call(_subject_lists[kind])))
        return found

    def known(self, kind: type[T]) -> list[T]:
        """The subjects of a kind that are known, for display."""
        try:
            return [subject for subject in self.each(kind) if isinstance(subject, kind)]
        except Unseen:
            return []

    def attempt(self, part: str, compute: Callable[[], T]) -> T | None:
        """One part of a result. None if it needs what is not known, or if a bug stops it."""
        try:
            return compute()
        except Unseen:
            return None
        except Exception as error:
            self.failures[part] = bug_in(part, error)
            return None

    def _call(self, function: Callable[..., Any]) -> Any:
        return function(*(self[kind] for kind in argument_types(function)))

    def _once(self, key: object, compute: Callable[[], Any]) -> Any:
        if key not in self._done:
            try:
                self._done[key] = compute()
            except Unseen as unseen:
                self._done[key] = unseen
        if isinstance(found := self._done[key], Unseen):
            raise Unseen(found.origin, found.why)
        return found
