"""What the probe and its agents agree on. They exchange lines of JSON over the agent's stdin and stdout."""

from __future__ import annotations

from typing import NamedTuple

VERSION = 1
MARK = "hostcheck-agent "  # begins each answer, which tells it from a login banner
HEARTBEAT_SECONDS = 5  # the probe sends an empty line this often
SILENCE_SECONDS = 60  # an agent that hears nothing for this long has lost its connection, and ends
FLOWS = 32  # on each path
RECEIVE_BUFFERS = 1024  # on each port; more than all its partners send in one round


class Marking(NamedTuple):
    """How a job addresses and marks its packets on one port."""

    service_level: int
    gid_index: int | None = None  # None on InfiniBand, where a job sends no routing header within a subnet
    gid: str = ""  # as eight groups of four digits
    is_roce_v2: bool = False
    traffic_class: int = 0
