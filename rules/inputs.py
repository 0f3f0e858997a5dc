"""Hands each rule and view the arguments that its annotations name.

A module that defines views or rules must not postpone its annotations: they are read as classes.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast, get_args

from hostcheck.collectors.fact import Unknown, Unseen, bug_in
from hostcheck.collectors.host import Host
from hostcheck.rules.history import History

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_READ_IN_PARTS = (Host, History)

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
    """One run's inputs, and what has been computed from them. `views[Topology]` is the topology.

    A result is taken over from the `earlier` run if all that it read there is the same here.
    """

    def __init__(self, *given: object, earlier: "Views | None" = None) -> None:
        self._given = {type(value): value for value in given}
        self._results: dict[object, _Result] = {}
        self._earlier: dict[object, _Result] = {}
        self.failures: dict[str, Unknown] = {}  # by part, the bugs that `attempt` has met
        if earlier:
            self._earlier = earlier._results
            earlier._earlier.clear()  # which frees the run before that one at once, though its parts refer to it

    def __getitem__(self, kind: type[T]) -> T:
        """Raises Unseen if the view needs a fact that is not known."""
        found: T = self if kind is Views else _known(self._look_up(kind))  # type: ignore[assignment]
        return found

    def each(self, kind: type[T]) -> list[Any]:
        """Return the subjects of a kind, with an Unchecked for each one that cannot be identified."""
        found: list[Any] = _known(self._look_up(_Each(kind)))
        return found

    def known(self, kind: type[T]) -> list[T]:
        """The subjects of a kind that are known, for display."""
        try:
            return [subject for subject in self.each(kind) if isinstance(subject, kind)]
        except Unseen:
            return []

    def attempt(self, part: str, compute: Callable[[], T]) -> T | None:
        """Compute one part of a result. Return None if it needs an unknown fact, or if it hits a bug."""
        try:
            return compute()
        except Unseen:
            return None
        except Exception as error:
            self.failures[part] = bug_in(part, error)
            return None

    def once(self, key: object, compute: Callable[["Views"], T]) -> T:
        """Compute a result that a later run may reuse. `compute` must read only the views that it is given."""
        found: T = _known(self._computed(key, compute))
        return found

    def _look_up(self, key: object) -> Any:
        """An input, a part of one, a view or a list of subjects; or the exception that stands for it."""
        if key in self._results:
            return self._results[key].value
        if isinstance(key, _Each):
            return self._computed(key, lambda views: list(_call(_subject_lists[key.kind], views)))
        if isinstance(key, _Part):
            return self._input(key, getattr(self._given[key.kind], key.name))
        assert isinstance(key, type)
        if key in self._given:
            return self._input(key, self._given[key])
        return self._computed(key, partial(_call, _views[key]))

    def _input(self, key: object, value: object) -> object:
        """Return an input. If the earlier run's is equal, return that object, so that `is` detects a change."""
        with suppress(TypeError):  # from a fact that has taken a plain value's place
            if key in self._earlier and self._earlier[key].value == value:
                value = self._earlier[key].value
        self._results[key] = _Result(value)
        return value

    def _computed(self, key: object, compute: Callable[["Views"], object]) -> object:
        if key in self._results:
            return self._results[key].value
        result = self._earlier.get(key)
        if not (result and result.reader and result.reader.move_to(self)):
            reader = _Reader(self)
            try:
                result = _Result(compute(reader), reader)
            except Unseen as unseen:
                result = _Result(unseen.with_traceback(None), reader)
            except Exception as bug:
                result = _Result(bug)
        self._results[key] = result
        return result.value


class _Each(NamedTuple):
    kind: type


class _Part(NamedTuple):
    kind: type
    name: str


class _Result(NamedTuple):
    value: Any
    reader: "_Reader | None" = None  # without one, it is never taken over


class _Reader(Views):
    """The views as one computation has them. It notes what is read, also later, by a view that answers on demand."""

    def __init__(self, views: Views) -> None:
        self._views, self.failures = views, views.failures
        self._read: dict[object, Any] = {}

    def __getitem__(self, kind: type[T]) -> T:
        return cast(T, _Parts(self, kind)) if kind in _READ_IN_PARTS else super().__getitem__(kind)

    def once(self, key: object, compute: Callable[[Views], T]) -> T:
        return compute(self)

    def move_to(self, views: Views) -> bool:
        """Reuse these views in a later run, if nothing that they read has changed."""
        if any(views._look_up(key) is not value for key, value in list(self._read.items())):
            return False
        self._views, self.failures = views, views.failures
        return True

    def _look_up(self, key: object) -> Any:
        if key not in self._read:
            self._read[key] = self._views._look_up(key)
        return self._read[key]


class _Parts:
    """Stands in for an input of which some parts change in every run."""

    def __init__(self, reader: _Reader, kind: type) -> None:
        self._reader, self._kind = reader, kind

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = part = self._reader._look_up(_Part(self._kind, name))
        return part


def _call(function: Callable[..., Any], views: Views) -> Any:
    return function(*(views[kind] for kind in argument_types(function)))


def _known(found: Any) -> Any:
    if isinstance(found, Unseen):
        raise Unseen(found.origin, found.why)
    if isinstance(found, Exception):
        raise found
    return found
