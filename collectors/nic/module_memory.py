"""A pluggable module's readings and limits, from its memory. The places are those of CMIS and SFF-8636.

Only these bytes are read: not the serial number, and not the latched flags, which a read would clear for others.
"""

import errno
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from hostcheck.collectors.nic.link_records import dbm, gauge_fields, temperature_fields

ReadMemory = Callable[[int, int, int], bytes]  # page, offset and length


class _Layout(NamedTuple):
    """Where one standard puts a module's readings.

    Limits are four numbers each: the high and low alarm, then the high and low warning.
    """

    identifiers: tuple[int, ...]  # SFF-8024's
    flat_bit: int  # in byte 2: it has page 0 alone, as copper does
    part: int
    temperature: int
    lanes: int
    light_page: int
    received: int
    sent: int
    limits_page: int
    received_limits: int
    sent_limits: int


_CMIS = _Layout((0x18, 0x19, 0x1B, 0x1E, 0x1F, 0x20), 0x80, 0x94, 0x0E, 8, 0x11, 0xBA, 0x9A, 2, 0xC0, 0xB0)
_SFF_8636 = _Layout((0x0C, 0x0D, 0x11), 0x04, 0xA8, 0x16, 4, 0, 0x22, 0x32, 3, 0xB0, 0xC0)
_TEMPERATURE_LIMITS, _PART_BYTES = 0x80, 16
_APPLICATIONS, _EXTENDED_COMPLIANCE = 0x56, 0xC0
# SFF-8024's codes, by rate in Gb/s.
_HOST_INTERFACES = {
    100: (0x0B, 0x0C, 0x0D, 0x1A, 0x1B, 0x41, 0x42, 0x46, 0x4B, 0x4C),
    200: (0x0E, 0x0F, 0x1C, 0x47, 0x4D, 0x4E, 0x80),
    400: (0x10, 0x11, 0x1D, 0x48, 0x4F, 0x50, 0x81),
    800: (0x49, 0x51, 0x52, 0x57, 0x82),
}
_COMPLIANCE_CODES: dict[int, tuple[int, ...]] = {100: (0x01, 0x02, 0x03, 0x04, 0x06, 0x07, 0x08, 0x0B, 0x18, 0x19)}


def decode_module(read: ReadMemory) -> dict[str, Any]:
    """Return a module's fields for `reading_of`. Raises OSError for a module of another kind."""
    identifier, _, status = read(0, 0, 3)
    layout = next((each for each in (_CMIS, _SFF_8636) if identifier in each.identifiers), None)
    if layout is None:
        raise OSError(errno.EOPNOTSUPP, "operation not supported")
    part = "".join(chr(byte) for byte in read(0, layout.part, _PART_BYTES) if 0x20 <= byte < 0x7F).strip()
    identity = {"part": part or None, "cable_gbps": _rated_gbps(read, layout)}
    if status & layout.flat_bit:
        return identity

    def numbers(page: int, offset: int, form: str) -> tuple[int, ...]:
        return struct.unpack(f">{form}", read(page, offset, struct.calcsize(f">{form}")))

    def light(offset: int, limits_offset: int) -> dict[str, Any]:
        # All ones are what a read gives where nothing answers.
        levels = [0 if raw == 0xFFFF else raw for raw in numbers(layout.light_page, offset, f"{layout.lanes}H")]
        limits = [dbm(raw / 10_000) for raw in numbers(layout.limits_page, limits_offset, "4H")]
        return gauge_fields((dbm(raw / 10_000) for raw in levels), *_ranges(limits))

    limits = [round(raw / 256, 2) for raw in numbers(layout.limits_page, _TEMPERATURE_LIMITS, "4h")]
    return {
        **identity,
        "temperature": temperature_fields(numbers(0, layout.temperature, "h")[0] / 256, *_ranges(limits)),
        "received": light(layout.received, layout.received_limits),
        "sent": light(layout.sent, layout.sent_limits),
    }


def _rated_gbps(read: ReadMemory, layout: _Layout) -> int | None:
    """Return the highest Ethernet rate that the module advertises."""
    if layout is _CMIS:
        codes, table = read(0, _APPLICATIONS, 32)[::4].partition(b"\xff")[0], _HOST_INTERFACES
    else:
        codes, table = read(0, _EXTENDED_COMPLIANCE, 1), _COMPLIANCE_CODES
    return max((gbps for gbps, known in table.items() if not set(codes).isdisjoint(known)), default=None)


def _ranges(limits: list[float]) -> list[tuple[float, float]]:
    high_alarm, low_alarm, high_warning, low_warning = limits
    return [(low_warning, high_warning), (low_alarm, high_alarm)]
