"""The interfaces that have IP addresses, in the order of `getifaddrs`."""

import errno
import fcntl
import ipaddress
import os
import struct
import threading
from typing import Any

from hostcheck.collectors.sources.query import Query

_CLONE_NEWNET, _SIOCGIFFLAGS, _IFF_RUNNING = 0x40000000, 0x8913, 0x40


def ask(pid: str | None = None) -> list[dict[str, Any]]:
    """This process's interfaces, or those in another's network namespace."""
    if pid is None:
        return _interfaces()
    outcome: list[list[dict[str, Any]] | Exception] = []

    def enter() -> None:
        try:
            outcome.append(_interfaces_of(pid))
        except Exception as error:
            outcome.append(error)

    # A namespace is entered per thread. Unlike a pool's, a daemon thread that hangs does not hold up the exit.
    thread = threading.Thread(target=enter, daemon=True)
    thread.start()
    thread.join()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _interfaces_of(pid: str) -> list[dict[str, Any]]:
    import ctypes

    with open(f"/proc/{pid}/ns/net", "rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return _interfaces()


def _interfaces() -> list[dict[str, Any]]:
    import socket

    import psutil

    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for name, entries in psutil.net_if_addrs().items():
            addresses = [
                f"{entry.address.partition('%')[0]}/{int(ipaddress.ip_address(entry.netmask or '::')).bit_count()}"
                for entry in entries
                if entry.family in (socket.AF_INET, socket.AF_INET6)
            ]
            if addresses:
                found.append({"name": name, "addresses": addresses, "running": _is_running(handle.fileno(), name)})
    return found


def _is_running(handle: int, name: str) -> bool:
    # psutil's own flags come from /proc/net/dev, which shows the main thread's namespace.
    try:
        reply = fcntl.ioctl(handle, _SIOCGIFFLAGS, struct.pack("16s24x", os.fsencode(name)))
    except OSError as error:
        if error.errno != errno.ENODEV:  # containers' interfaces come and go
            raise
        return False
    return bool(struct.unpack_from("H", reply, 16)[0] & _IFF_RUNNING)


ADDRESSES = Query("addresses", ask)
