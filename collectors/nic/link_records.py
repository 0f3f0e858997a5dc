"""What a cable's module and the NIC's PHY say of a link, whichever source gave it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

NO_LIGHT_DBM = -40.0  # the least that a module can report


class Gauge(NamedTuple):
    """One quantity, with the module's own limits for it."""

    values: tuple[float, ...] = ()  # by lane, or one for the module
    limits: tuple[float, float] | None = None  # low and high


class LinkReading(NamedTuple):
    part: str | None = None  # the cable's or module's part number
    temperature: Gauge = Gauge()  # Celsius
    received: Gauge = Gauge()  # light, in dBm
    sent: Gauge = Gauge()
    cable_gbps: float | None = None  # the highest rate that the cable or module states
    # Only mlxlink gives the rest.
    is_up: bool | None = None
    why_down: str | None = None
    error_ratio: float | None = None  # before FEC, since the counters were cleared
    lane_errors: tuple[int, ...] = ()
    counted_seconds: float | None = None
    gbps: float | None = None  # the link's present rate
    enabled_gbps: tuple[float, ...] = ()  # the rates that the port offers


def reading_of(fields: Mapping[str, Any]) -> LinkReading:
    """Build a reading from the JSON fields that parsers return and snapshots store."""

    def optional(key: str, convert: Any) -> Any:
        return None if fields.get(key) is None else convert(fields[key])

    return LinkReading(
        optional("part", str),
        temperature=optional("temperature", _gauge) or Gauge(),
        received=optional("received", _gauge) or Gauge(),
        sent=optional("sent", _gauge) or Gauge(),
        cable_gbps=optional("cable_gbps", finite),
        gbps=optional("gbps", finite),
        enabled_gbps=tuple(map(finite, fields.get("enabled_gbps", ()))),
        is_up=optional("is_up", bool),
        why_down=optional("why_down", str),
        error_ratio=optional("error_ratio", finite),
        lane_errors=tuple(int(finite(count)) for count in fields.get("lane_errors", ())),
        counted_seconds=optional("counted_seconds", finite),
    )


def _gauge(fields: Mapping[str, Any]) -> Gauge:
    limits = fields["limits"]
    return Gauge(tuple(map(finite, fields["values"])), (finite(limits[0]), finite(limits[1])) if limits else None)


def gauge_fields(values: Iterable[float], *ranges: Sequence[float]) -> dict[str, Any]:
    """Return a gauge's fields, with the first valid range as its limits.

    A module without limits has zeros or ones there.
    """
    limits = next(([low, high] for low, high in ranges if low < high), None)
    return {"values": list(values), "limits": limits}


def temperature_fields(celsius: float, *ranges: Sequence[float]) -> dict[str, Any]:
    """Return the temperature's fields. A module with no sensor reports all zeros or all ones."""
    return gauge_fields([] if -0.01 < celsius <= 0 else [round(celsius, 2)], *ranges)


def dbm(milliwatts: float) -> float:
    return round(10 * math.log10(milliwatts), 2) if milliwatts > 1e-4 else NO_LIGHT_DBM


def finite(number: Any) -> float:
    if not abs(value := float(number)) < 1e30:
        raise ValueError(f"{number!a} is not a valid reading")
    return value
