"""The serial numbers that a vendor asks for. They need root, and a card's is slow to read, so no section holds them."""

from collections.abc import Iterable

from hostcheck.collectors.machine.pci import DEVICES
from hostcheck.collectors.sources.base import Source

CHASSIS = "chassis"
_READ_ONLY_FIELDS, _LARGE_RESOURCE = 0x90, 0x80
_VPD_BYTES = 512


def read_serials(source: Source, cards: Iterable[str]) -> dict[str, str]:
    """Return serial numbers by PCI address, with the server's own under CHASSIS. Unreadable ones are left out."""
    found = {CHASSIS: source.attribute("/sys/class/dmi/id/product_serial").or_none()}
    for bdf in cards:
        found[bdf] = source.read(f"{DEVICES}/{bdf}/vpd", _VPD_BYTES).map(serial_in).or_none()
    return {name: serial for name, serial in found.items() if serial}


def serial_in(vpd: bytes) -> str | None:
    """Return the serial number in vital product data.

    The data is a row of resources (tag, 16-bit length), and one holds fields (keyword, 8-bit length).
    """
    while len(vpd) >= 3 and vpd[0] & _LARGE_RESOURCE:
        end = 3 + int.from_bytes(vpd[1:3], "little")
        fields = vpd[3:end] if vpd[0] == _READ_ONLY_FIELDS else b""
        while len(fields) >= 3 and len(fields) >= 3 + fields[2]:
            if fields[:2] == b"SN":
                return fields[3 : 3 + fields[2]].decode("ascii", "replace").strip(" \0")
            fields = fields[3 + fields[2] :]
        vpd = vpd[end:]
    return None
