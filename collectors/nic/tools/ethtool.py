"""`ethtool -a` and `ethtool -S`, read into the terms of the ioctl's answers."""

import re
from collections.abc import Container


def parse_pause(text: str) -> dict[str, int]:
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}
    names = {"autoneg": "Autonegotiate", "rx": "RX", "tx": "TX"}
    return {key: ("off", "on").index(fields[name]) for key, name in names.items()}


def parse_statistics(text: str, wanted: Container[str]) -> dict[str, str]:
    """Values stay text, so that one bad line costs one counter."""
    if ": " not in text:
        raise ValueError("no counter")
    # Nearly all lines are per queue, as rx12_bytes is, and the pattern passes over those.
    rows = re.findall(r"\n[ \t]*(?![rt]x\d|ch\d)([\w.]+):(.*)", "\n" + text)
    return {name: value for name, value in rows if name in wanted}
