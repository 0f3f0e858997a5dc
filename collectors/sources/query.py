"""A question to the running kernel, by ioctl, netlink or verbs."""

from collections.abc import Callable
from typing import Any, NamedTuple


class RefreshInterval(NamedTuple):
    """How rarely a slow question is asked. In between, its last answer is given."""

    seconds: float
    stamp_files: tuple[str, ...]  # with {} for the argument; an answer is void once one of them has changed


class Query(NamedTuple):
    """`ask` takes texts, gives JSON so that a snapshot can hold it, and raises OSError.

    It is never called for a capture, so it imports what is slow to load itself.
    """

    name: str  # in a capture's queries/
    ask: Callable[..., Any]
    runs_in_child: bool = False  # `ask` then takes the program runner first
    takes_answer_cache: bool = False  # or the answers that are kept between runs
    refresh: RefreshInterval | None = None
