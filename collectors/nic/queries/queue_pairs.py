"""Every RDMA queue pair, by RDMA netlink, in the terms of `rdma -j resource show qp`."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.query import Query

_NETLINK_RDMA, _GET_DEVICES, _GET_QUEUE_PAIRS = 20, 0x1401, 0x140A
_DEVICE_INDEX, _DEVICE_NAME, _PORT, _TABLE, _ENTRY, _TYPE, _STATE, _PID, _KERNEL_OWNER = 1, 2, 3, 19, 20, 26, 27, 28, 29
_MAX_QUEUE_PAIRS = 200_000
_TYPES = {0: "SMI", 1: "GSI", 2: "RC", 3: "UC", 4: "UD"}
_STATES = dict(enumerate(("RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR")))


def ask() -> list[dict[str, Any]]:
    """Return the queue pairs. Pairs that are equal in all the kept fields are listed once."""
    os.stat("/sys/class/infiniband")  # without it, opening the socket would load ib_core
    found: dict[object, dict[str, Any]] = {}
    for count, pair in enumerate(_dump()):
        if count > _MAX_QUEUE_PAIRS:
            raise OSError(0, "too many queue pairs")
        found[tuple(pair.values())] = pair
    return list(found.values())


def _dump() -> Iterator[dict[str, Any]]:
    for device in netlink.request(_NETLINK_RDMA, _GET_DEVICES, b"", dump=True):
        which = netlink.pack_attribute(_DEVICE_INDEX, dict(netlink.attributes(device))[_DEVICE_INDEX])
        for payload in netlink.replies(_NETLINK_RDMA, _GET_QUEUE_PAIRS, which, dump=True):
            yield from decode(payload)


def decode(payload: bytes) -> Iterator[dict[str, Any]]:
    top = dict(netlink.attributes(payload))
    for kind, entry in netlink.attributes(top.get(_TABLE, b"")):
        if kind == _ENTRY:
            fields = dict(netlink.attributes(entry))
            numbers = {key: int.from_bytes(value, sys.byteorder) for key, value in fields.items()}
            yield {
                "ifname": top[_DEVICE_NAME].rstrip(b"\0").decode("ascii", "replace"),
                "port": numbers.get(_PORT),
                "type": _TYPES.get(numbers.get(_TYPE, -1), "other"),
                "state": _STATES.get(numbers.get(_STATE, -1), "other"),
                "pid": numbers.get(_PID),
                "comm": "kernel" if _KERNEL_OWNER in fields else None,
            }


QUEUE_PAIRS = Query("queue_pairs", ask)
