"""The interfaces that have IP addresses, in the order of `getifaddrs`."""

import ctypes
import fcntl
import ipaddress
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

_CLONE_NEWNET, _SIOCGIFFLAGS, _IFF_RUNNING = 0x40000000, 0x8913, 0x40


def ask(pid: str | None = None) -> list[dict[str, Any]]:
    """This process's interfaces, or those in another's network namespace."""
    if pid is None:
        return _interfaces()
    # A namespace is entered per thread, and this thread ends with the question.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_interfaces_of, pid).result()


def _interfaces_of(pid: str) -> list[dict[str, Any]]:
    with open(f"/proc/{pid}/ns/net", "rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return _interfaces()


def _interfaces() -> list[dict[str, Any]]:
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for name, entries in psutil.net_if_addrs().items():
            addresses = [
                f"{entry.address.partition('%')[0]}/{int(ipaddress.ip_address(entry.netmask or '::')).bit_count()}"
                for entry in entries
                if entry.family in (socket.AF_INET, socket.AF_INET6)
            ]
            if addresses:
                # psutil's own flags come from /proc/net/dev, which shows the main thread's namespace.
                reply = fcntl.ioctl(handle, _SIOCGIFFLAGS, struct.pack("16s24x", name.encode()))
                is_running = bool(struct.unpack_from("H", reply, 16)[0] & _IFF_RUNNING)
                found.append({"name": name, "addresses": addresses, "running": is_running})
    return found
