"""The interfaces that have IP addresses, in the order of `getifaddrs`."""

import errno
import fcntl
import ipaddress
import os
import struct
from typing import Any

from hostcheck.collectors.sources.namespaces import in_network_of
from hostcheck.collectors.sources.query import Query

_SIOCGIFFLAGS, _IFF_RUNNING = 0x8913, 0x40
_MAX_FOREIGN_ADDRESSES = 512


def ask(pid: str | None = None) -> list[dict[str, Any]]:
    """Return this process's interfaces, or those in another process's network namespace."""
    if pid is None:
        return _interfaces()
    found = in_network_of(pid, _interfaces)
    if sum(len(each["addresses"]) for each in found) > _MAX_FOREIGN_ADDRESSES:
        raise OSError(0, "too many addresses")
    return found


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
