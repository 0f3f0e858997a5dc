"""The bytes on every TCP connection, and the time since its last one. Connections within one host count too."""

import struct
from typing import NamedTuple

from hostcheck.collectors.job.queries.connections import ATTRIBUTES_AT, BYTES_ACKED_AT, INFO, INODE_AT, dump
from hostcheck.collectors.sources import netlink

_PORTS_AT, _LAST_DATA_AT = 4, 44


class Transfer(NamedTuple):
    port: int
    far_port: int
    moved: int  # bytes, in both directions
    quiet_seconds: float


def read_transfers() -> dict[int, Transfer]:
    """Return by inode the connections of this thread's network namespace. Raises OSError."""
    found = {}
    for reply in dump():
        if info := dict(netlink.attributes(reply[ATTRIBUTES_AT:])).get(INFO):
            port, far_port = struct.unpack_from(">HH", reply, _PORTS_AT)
            (inode,) = struct.unpack_from("=I", reply, INODE_AT)
            quiet_milliseconds = min(struct.unpack_from("=I4xI", info, _LAST_DATA_AT))
            moved = sum(struct.unpack_from("=QQ", info, BYTES_ACKED_AT))
            found[inode] = Transfer(port, far_port, moved, quiet_milliseconds / 1000)
    return found
