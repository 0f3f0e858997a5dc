"""The routes of every table, by rtnetlink. Layouts are those of Linux's `rtnetlink.h`."""

import struct
from collections.abc import Iterator

from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.query import Query

_NETLINK_ROUTE, _RTM_GETROUTE, _UNICAST = 0, 26, 1
_DESTINATION, _INTERFACE, _MULTIPATH, _NEXT_HOP_OBJECT = 1, 4, 9, 30
_MESSAGE, _NEXT_HOP = struct.Struct("=BBBBBBBBI"), struct.Struct("=HBBi")
_ADDRESS_BYTES = {2: 4, 10: 16}  # by family
_MAX_ROUTES = 20_000


def ask() -> list[tuple[int, str]]:
    """Return each route's interface by index, and its destination. The index is 0 where the kernel does not give it."""
    import socket

    routes: dict[tuple[int, str], None] = {}
    for count, payload in enumerate(netlink.replies(_NETLINK_ROUTE, _RTM_GETROUTE, bytes(_MESSAGE.size), dump=True)):
        if count > _MAX_ROUTES:
            raise OSError(0, "the host has more routes than hostcheck reads")
        family, length, _, _, _, _, _, kind, _ = _MESSAGE.unpack_from(payload)
        if kind == _UNICAST and family in _ADDRESS_BYTES:
            found = dict(netlink.attributes(payload[_MESSAGE.size :]))
            network = socket.inet_ntop(family, found.get(_DESTINATION, bytes(_ADDRESS_BYTES[family])))
            routes |= {(index, f"{network}/{length}"): None for index in _interfaces(found)}
    return list(routes)


def _interfaces(attributes: dict[int, bytes]) -> Iterator[int]:
    if _INTERFACE in attributes:
        yield struct.unpack("=i", attributes[_INTERFACE])[0]
    elif _MULTIPATH not in attributes and _NEXT_HOP_OBJECT in attributes:
        yield 0
    hops = attributes.get(_MULTIPATH, b"")
    while hops:
        length, _, _, index = _NEXT_HOP.unpack_from(hops)
        yield index
        hops = hops[max(length + -length % 4, _NEXT_HOP.size) :]


ROUTES = Query("routes", ask)
