"""The two things that are needed of a NIC's vital product data. Reading it needs root, and is slow."""

import re
import zlib

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.machine.pci import DEVICES
from hostcheck.collectors.sources.base import Source

_NVSWITCH_MANAGER = "SMDL=SW_MNG"
_ADAPTER = "adapter="


def manages_nvswitches(source: Source, bdf: str) -> Fact[bool]:
    return _read(source, bdf).map(lambda text: _NVSWITCH_MANAGER in text)


def read_adapter(source: Source, bdf: str) -> str | None:
    """Return an id that all functions of one ConnectX share, even under different PCIe roots."""
    return _read(source, bdf).assuming("").partition(_ADAPTER)[2] or None


def _read(source: Source, bdf: str) -> Fact[str]:
    return source.text(f"{DEVICES}/{bdf}/vpd", _keep, 2048)


def _keep(text: str) -> str:
    """Keep the NVSwitch manager's mark, and a checksum of the adapter's UUID (field V3).

    The checksum pairs functions just as well, and identifies no card in a snapshot.
    """
    kept = _NVSWITCH_MANAGER if _NVSWITCH_MANAGER in text else ""
    if uuid := re.search(r"V3.([0-9a-f]{32})", text):
        return f"{kept}{_ADAPTER}{zlib.crc32(uuid[1].encode()):08x}"
    checksum = re.search(_ADAPTER + "[0-9a-f]{8}", text)
    return kept + (checksum[0] if checksum else "")
