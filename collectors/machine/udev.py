"""The names of PCI devices, from udev's hardware database. Without udevd there are none."""

from hostcheck.collectors.sources.query import Query


def ask() -> dict[str, str]:
    try:
        import pyudev

        devices = pyudev.Context().list_devices(subsystem="pci")
    except ImportError:
        raise OSError(0, "libudev is not installed") from None
    return {device.sys_name: name for device in devices if (name := device.properties.get("ID_MODEL_FROM_DATABASE"))}


UDEV = Query("udev", ask)
