"""`ethtool -m`, read into the terms of `reading_of`.

Vendor PN                                 : Q112-400G-DR4
Module temperature                        : 55.00 degrees C / 131.00 degrees F
Rcvr signal avg optical power (Channel 1) : 1.9000 mW / 2.79 dBm
Laser rx power low warning threshold      : 0.2500 mW / -6.02 dBm
"""

import re
from collections.abc import Callable
from typing import Any

from hostcheck.collectors.nic.link_records import dbm, finite, gauge_fields, temperature_fields
from hostcheck.collectors.sources.tool import InPaste, Tool

# The second of each is an SFP's, which has one channel.
_RECEIVED = "Rcvr signal avg optical power|Receiver signal average optical power|Receiver signal OMA"
_SENT = "Transmit avg optical power|Laser output power"
_IDENTIFIER = r"Identifier\s*: 0x"
_MOST_LANES = 32


def parse_module(text: str) -> dict[str, Any]:
    rows = (line.partition(":") for line in text.splitlines())
    fields = {" ".join(name.split()): value.strip() for name, _, value in rows}

    def number(name: str, unit: str) -> float:
        amount, found, _ = fields[name].partition(unit)
        if not found:
            raise ValueError(f"{name!a} has no figure in {unit}")
        return finite(amount)

    def ranges(quantity: str, read: Callable[[str], float]) -> list[list[float]]:
        names = [
            [f"{quantity} low {kind} threshold", f"{quantity} high {kind} threshold"] for kind in ("warning", "alarm")
        ]
        return [list(map(read, pair)) for pair in names if fields.keys() >= set(pair)]

    def level(name: str) -> float:
        milliwatts = number(name, "mW")
        return dbm(0 if milliwatts == 6.5535 and "threshold" not in name else milliwatts)  # all ones

    def celsius(name: str) -> float:
        return number(name, "degrees")

    def light(pattern: str, quantity: str) -> dict[str, Any]:
        matches = filter(None, (re.fullmatch(rf"(?:{pattern}) ?(?:\(Channel ([0-9]{{1,2}})\))?", x) for x in fields))
        lanes = {int(match[1] or 1): level(match[0]) for match in matches}
        levels = (lanes.get(lane, dbm(0)) for lane in range(1, min(max(lanes, default=0), _MOST_LANES) + 1))
        return gauge_fields(levels, *ranges(quantity, level))

    reading: dict[str, Any] = {
        "part": fields.get("Vendor PN") or None,
        "received": light(_RECEIVED, "Laser rx power"),
        "sent": light(_SENT, "Laser output power"),
    }
    if rates := re.findall(r"Transceiver type\s*:.{0,40}?\b(\d{2,4})G", text, re.ASCII):
        reading["cable_gbps"] = max(map(int, rates))
    if (name := "Module temperature") in fields:
        reading["temperature"] = temperature_fields(celsius(name), *ranges(name, celsius))
    elif not re.search(_IDENTIFIER, text) and not reading["received"]["values"] and not reading["sent"]["values"]:
        raise ValueError("it shows no module")
    return reading


ETHTOOL_MODULE = Tool(
    "ethtool -m {netdev}",
    parse_module,
    mark=rf"{_IDENTIFIER}|(?:{_RECEIVED}|{_SENT}|Laser rx power|Module temperature)[^:]{{0,40}}:",
    paste=InPaste(
        once=_IDENTIFIER,
        body=r"\s*[A-Z][^:]{1,60}:|(?:degrees )?F$",
        command_line=r"ethtool\s+(?:-m|--module-info|--dump-module-eeprom)\s+",
    ),
    secrets={"serial": r"Vendor SN[ \t]*:[ \t]*(\S(?:.*\S)?)"},
    sos=("networking/ethtool_-m_{netdev}",),
)
