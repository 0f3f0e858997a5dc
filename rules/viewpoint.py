"""Whose view of the host a run takes."""

from typing import NamedTuple


class Viewpoint(NamedTuple):
    """The host's view cannot see what a job will set. A job's view is that of our own process, or of `pid`."""

    is_job: bool = False
    pid: int | None = None
    command: str = "run"  # the one that prints the findings, so their advice does not point back to it
