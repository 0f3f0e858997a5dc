"""Watches udev for changes of devices, and /dev/kmsg for GPU faults."""

import os
from typing import Protocol

from hostcheck.collectors.machine import kmsg

_SUBSYSTEMS = ("pci", "infiniband", "infiniband_verbs", "net", "module")
_KMSG_NUMBER = os.makedev(1, 11)
_MOST_AT_ONCE = 1000  # a flood never runs dry


class Watch(Protocol):
    def fileno(self) -> int: ...
    def has_news(self) -> bool:
        """Read the waiting events without blocking, and return whether one matters. Lost events count as news."""


class DeviceWatch:
    """Watches the kernel's device events directly, so it needs no udevd. Creating it raises OSError on failure."""

    def __init__(self) -> None:
        try:
            import pyudev

            self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        except ImportError:
            raise OSError(0, "libudev is not installed") from None
        for subsystem in _SUBSYSTEMS:
            self._monitor.filter_by(subsystem)
        self._monitor.start()

    def fileno(self) -> int:
        return int(self._monitor.fileno())

    def has_news(self) -> bool:
        found = False
        try:
            for _ in range(_MOST_AT_ONCE):
                if (device := self._monitor.poll(0)) is None:
                    break
                # Each container that starts or ends brings virtual interfaces.
                found |= not device.device_path.startswith("/devices/virtual/net/")
        except OSError:
            return True
        return found


class XidWatch:
    """Watches /dev/kmsg for GPU faults. Creating it raises OSError on failure."""

    def __init__(self) -> None:
        self._descriptor = os.open(kmsg.DEVICE, os.O_RDONLY | os.O_NONBLOCK)
        # Some containers put /dev/null there, which is always ready to be read.
        if os.fstat(self._descriptor).st_rdev != _KMSG_NUMBER:
            os.close(self._descriptor)
            raise OSError(0, f"{kmsg.DEVICE} is not the kernel's log device")
        os.lseek(self._descriptor, 0, os.SEEK_END)

    def fileno(self) -> int:
        return self._descriptor

    def has_news(self) -> bool:
        found = False
        for _ in range(_MOST_AT_ONCE):
            try:
                record = os.read(self._descriptor, 8192)
                found |= kmsg.is_of_a_gpu(record) and any(word in record for word in (b"Xid", b"RmInit", b"the bus"))
            except BlockingIOError:
                break
            except OSError:
                return True
        return found
