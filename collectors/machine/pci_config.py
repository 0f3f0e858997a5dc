"""Decodes PCI configuration space. Offsets are those of Linux's `pci_regs.h`."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Unseen

ACS_REQUEST_REDIRECT, ACS_COMPLETION_REDIRECT, ACS_EGRESS_CONTROL, ACS_DIRECT_TRANSLATED = 0x04, 0x08, 0x20, 0x40
_EXPRESS, _ACS, _ATS = 0x10, 0x000D, 0x000F
_UNPRIVILEGED_BYTES = 64


class PciConfig(NamedTuple):
    max_payload: int | None = None  # bytes; None on a device that is not PCI Express
    acs_control: int = 0  # 0 also where the port has no ACS
    ats_enabled: bool = False


def parse_config(data: bytes, origin: str) -> PciConfig:
    if len(data) == _UNPRIVILEGED_BYTES:
        raise Unseen(origin, Cause.NEEDS_ROOT)
    if data[:12] == b"\xff" * 12:
        raise Unseen(origin, "the device does not answer")
    express = dict(_capabilities(data)).get(_EXPRESS)
    if express is None:
        raise Unseen(origin, "no PCI Express capability")
    if len(data) < 4096:
        raise Unseen(origin, "extended config space cannot be read")
    extended = dict(extended_capabilities(data))
    return PciConfig(
        max_payload=128 << (_word(data, express + 8) >> 5 & 7),
        acs_control=_word(data, extended[_ACS] + 6) if _ACS in extended else 0,
        ats_enabled=_ATS in extended and bool(_word(data, extended[_ATS] + 6) & 0x8000),
    )


def _word(data: bytes, offset: int) -> int:
    return int(struct.unpack_from("<H", data, offset)[0])


def _capabilities(data: bytes) -> Iterator[tuple[int, int]]:
    offset, seen = data[0x34] & ~3, set()
    while offset >= 0x40 and offset not in seen:
        seen.add(offset)
        yield data[offset], offset
        offset = data[offset + 1] & ~3


def extended_capabilities(data: bytes) -> Iterator[tuple[int, int]]:
    offset, seen = 0x100, set()
    while offset >= 0x100 and offset not in seen:
        seen.add(offset)
        (header,) = struct.unpack_from("<I", data, offset)
        if header in (0, 0xFFFFFFFF):
            return
        yield header & 0xFFFF, offset
        offset = header >> 20 & ~3
