"""Ends a command with its exit status."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hostcheck.rules.engine import Outcome

BAD_INPUT = 3
UNKNOWN = 3  # nothing could be checked. It is also UNKNOWN to Nagios


def exit_status(outcome: "Outcome") -> int:
    """Return 1 for a warning, 2 for a critical finding, 3 if nothing could be checked, and otherwise 0."""
    return UNKNOWN if outcome.is_unknown else outcome.status


class Finished(Exception):
    """Raised by a command to end with this exit status."""

    def __init__(self, status: int) -> None:
        self.status = status
