"""Describes a query to the running kernel by ioctl, netlink or verbs."""

from collections.abc import Callable
from typing import Any, NamedTuple


class RefreshInterval(NamedTuple):
    """How often a slow query is repeated. In between, its cached answer is used."""

    seconds: float
    stamp_files: tuple[str, ...]  # A change in one of these files discards the answer. {} is the argument.


class Query(NamedTuple):
    """A named query. `ask` takes strings, returns JSON so that a snapshot can store it, and raises OSError.

    `ask` is never called for a capture, so it imports slow modules inside its own body.
    """

    name: str  # in a capture's queries/
    ask: Callable[..., Any]
    runs_in_child: bool = False  # `ask` then takes the program runner first
    takes_answer_cache: bool = False  # `ask` then takes the AnswerCache first
    refresh: RefreshInterval | None = None
