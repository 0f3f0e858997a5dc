"""Asks sock_diag for the established TCP connections and their bytes.

The layouts are those of Linux's inet_diag.h and tcp.h.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.namespaces import in_network_of
from hostcheck.collectors.sources.query import Query

FREE_PORTS_FILE = "/proc/sys/net/ipv4/ip_local_port_range"
_NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_IPV4, _IPV6, _TCP, _ESTABLISHED, _INFO = 2, 10, 6, 1, 2
_ENDS = struct.Struct(">B3xHH16s16s")
_INODE_AT, _ATTRIBUTES_AT, _LAST_DATA_AT, _BYTES_ACKED_AT = 68, 72, 44, 120
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_MAX_CONNECTIONS = 100_000


class ConnectionBytes(NamedTuple):
    """What one connection has carried."""

    port: int
    far_port: int
    moved: int  # bytes, in both directions
    quiet_seconds: float


def ask(pid: str | None = None) -> dict[str, Any]:
    """Return the connections in the network namespace of `pid`, or else in ours.

    Connections from an address to itself are left out.
    """
    return in_network_of(pid, _connections) if pid else _connections()


def _connections() -> dict[str, Any]:
    rows = []
    for reply in _dump():
        if row := decode(reply):
            rows.append(row)
        if len(rows) > _MAX_CONNECTIONS:
            raise OSError(0, "too many connections")
    with open(FREE_PORTS_FILE) as file:
        return {"free_ports": file.read(), "connections": rows}


def _dump() -> Iterator[bytes]:
    """Yield the kernel's record of each established connection."""
    for family in (_IPV4, _IPV6):
        question = struct.pack("=BBBBI48x", family, _TCP, 1 << _INFO - 1, 0, 1 << _ESTABLISHED)
        try:
            yield from netlink.replies(_NETLINK_SOCK_DIAG, _BY_FAMILY, question, dump=True)
        except FileNotFoundError:
            if family == _IPV4:
                raise OSError(0, "the kernel has no tcp_diag") from None


def decode(reply: bytes) -> list[Any] | None:
    """Return a reply as the row that `ss` would give, or None for a connection from an address to itself."""
    family, port, far_port, here, there = _ENDS.unpack_from(reply)
    if here == there:
        return None
    inode, sent, received, quiet_seconds = _figures(reply)
    ends = (_address(family, here), port, _address(family, there), far_port)
    return [inode, *ends, sent, received, int(quiet_seconds // 60)]


def _figures(reply: bytes) -> tuple[int, int, int, float]:
    """Return a connection's inode, its bytes sent and received, and the seconds since the last of them."""
    (inode,) = struct.unpack_from("=I", reply, _INODE_AT)
    info = dict(netlink.attributes(reply[_ATTRIBUTES_AT:]))[_INFO]
    sent, received = struct.unpack_from("=QQ", info, _BYTES_ACKED_AT)
    return inode, sent, received, min(struct.unpack_from("=I4xI", info, _LAST_DATA_AT)) / 1000


def read_transfers() -> dict[int, ConnectionBytes]:
    """Return by inode every connection of this thread's network namespace, local ones too. Raises OSError."""
    found = {}
    for reply in _dump():
        _, port, far_port, _, _ = _ENDS.unpack_from(reply)
        inode, sent, received, quiet_seconds = _figures(reply)
        found[inode] = ConnectionBytes(port, far_port, sent + received, quiet_seconds)
    return found


def _address(family: int, packed: bytes) -> str:
    import socket

    if family == _IPV4 or packed.startswith(_MAPPED_IPV4):
        return socket.inet_ntoa(packed[:4] if family == _IPV4 else packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)


CONNECTIONS = Query("connections", ask)
