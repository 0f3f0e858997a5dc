"""`mlxlink -m -c` and mstlink, as JSON or as text, read into the terms of `reading_of`.

State                           : Active
Raw Physical BER                : 5E-10
Raw Physical Errors Per Lane    : 3183333,242074
Rx Power Current [dBm]          : 3.583,3.253 [-9.914..6.999]
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hostcheck.collectors.nic.link_records import finite, gauge_fields, temperature_fields
from hostcheck.collectors.sources.tool import InPaste, Tool

_STATE, _ADVICE, _PART = "State", "Recommendation", "Vendor Part Number"
_RATIO, _LANE_ERRORS, _MINUTES = "Raw Physical BER", "Raw Physical Errors Per Lane", "Time Since Last Clear [Min]"
_TEMPERATURE, _RECEIVED, _SENT = "Temperature [C]", "Rx Power Current [dBm]", "Tx Power Current [dBm]"
_MEASURED = (_RATIO, _LANE_ERRORS, _MINUTES, _TEMPERATURE, _RECEIVED, _SENT)
_FIRST_SECTION = "Operational Info"
_SECTIONS = f"{_FIRST_SECTION}|Module Info|Physical Counters and BER Info"
_JSON_START = re.compile(r'(?m)^[ \t]*(\{\s*")')
_UP_STATES = ("Active", "Physical LinkUp")
_LANE_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
_NO_ERRORS = 1e-100  # it prints zero as 15E-255


def parse_mlxlink(text: str) -> dict[str, Any]:
    fields: dict[str, str] = {}
    for name, value in (*_text_fields(text), *_json_fields(text)):
        if fields.setdefault(name, value) != value and name in _MEASURED:
            raise ValueError("it holds several different readings. Give each device once, below its command line")
    # ibstat has a State too.
    if not re.search(_SECTIONS, text) and fields.keys().isdisjoint(_MEASURED):
        raise ValueError("it holds no information about the link")
    given = {name: value for name, value in fields.items() if value and not value.startswith("N/A")}
    reading: dict[str, Any] = {"part": given.get(_PART)}
    if _STATE in given:
        reading["is_up"] = given[_STATE] in _UP_STATES
    if reading.get("is_up") is False and not given.get(_ADVICE, "No issue").startswith("No issue"):
        reading["why_down"] = given[_ADVICE].rstrip(".")
    if _RATIO in given:
        reading["error_ratio"] = ratio if (ratio := finite(given[_RATIO])) > _NO_ERRORS else 0.0
    if _LANE_ERRORS in given:
        reading["lane_errors"] = [int(count) for count in given[_LANE_ERRORS].split(",")]
    if _MINUTES in given:
        reading["counted_seconds"] = finite(given[_MINUTES]) * 60
    if _TEMPERATURE in given:
        values, limits = _with_range(given[_TEMPERATURE])
        reading["temperature"] = temperature_fields(values[0], *limits)
    for key, name in (("received", _RECEIVED), ("sent", _SENT)):
        if name in given:
            values, limits = _with_range(given[name])
            reading[key] = gauge_fields(values, *limits)
    return reading | _rates(given)


def _rates(fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the link's, the port's and the cable's rates. InfiniBand names them by lane."""
    width = re.fullmatch(r"(\d{1,2})x", fields.get("Width", ""), re.ASCII)

    def listed(name: str) -> list[float]:
        text = fields.get(f"{name} (Ext.)") or fields.get(name, "")
        rates = [float(gbps) for gbps in re.findall(r"\b(\d{1,4})G", text, re.ASCII)]
        if width:
            rates += [_LANE_GBPS[word] * int(width[1]) for word in re.findall(r"\w+", text) if word in _LANE_GBPS]
        return sorted(set(rates))

    return {
        "gbps": max(listed("Speed"), default=None),
        "enabled_gbps": listed("Enabled Link Speed"),
        "cable_gbps": max(listed("Supported Cable Speed"), default=None),
    }


def _text_fields(text: str) -> Iterator[tuple[str, str]]:
    for name, _, value in (line.partition(":") for line in text.splitlines()):
        yield " ".join(name.split()), value.strip()


def _json_fields(text: str) -> Iterator[tuple[str, str]]:
    position = 0
    while start := _JSON_START.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start(1))
            if not document.get("result"):
                raise ValueError(f"it failed: {document['status']['message']!a}")
            sections = [each for each in document["result"]["output"].values() if isinstance(each, dict)]
            yield from [(name, _flat(value)) for each in sections for name, value in each.items()]
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError("its JSON has no result") from None


def _flat(value: object) -> str:
    if isinstance(value, Mapping):
        value = value.get("values", [])
    return ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()


def _with_range(text: str) -> tuple[list[float], list[tuple[float, float]]]:
    if not (match := re.fullmatch(r"([^\[\]]+)(?:\[(.+?)\.\.(.+)\])?", text)):
        raise ValueError(f"{text!a} is not a valid reading")
    return list(map(finite, match[1].split(","))), [(finite(match[2]), finite(match[3]))] if match[2] else []


MLXLINK = Tool(
    "mlxlink -d {netdev} -m -c --json",
    parse_mlxlink,
    mark=rf"(?:{_SECTIONS})$|(?:{'|'.join(map(re.escape, _MEASURED))})\s*:",
    paste=InPaste(
        adds_up=True,  # of `-m` and of `-c`
        names_rdma_device=True,
        body=r"[^:]{1,50}:|-+$|[A-Z][\w ]+ Info(?:rmation)?$",
        command_line=r"(?:mlxlink|mstlink)\b[^|;&]{0,80}?\s(?:-d|--device)[\s=]+(?:/dev/mst/)?",
        json_mark=rf'"(?:{_SECTIONS})"',
    ),
    secrets={"serial": r'Vendor Serial Number"?[ \t]*:[ \t]*"?((?!N/A)[^"\s](?:[^"\n]*[^"\s])?)'},
)
