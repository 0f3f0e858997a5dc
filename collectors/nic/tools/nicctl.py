"""`nicctl`, of AMD's Pensando NICs.

Classification type : DSCP
PFC priority bitmap : 0x8
"""

import re
from typing import Any

from hostcheck.collectors.sources.tool import Tool


def parse_nicctl_qos(text: str) -> dict[str, Any]:
    """The text does not tie a card to an interface, so it counts only where all cards agree."""
    (bitmap,) = {int(value, 16) for value in re.findall(r"PFC priority bitmap\s*:\s*(\w+)", text)}
    (kind,) = set(re.findall(r"Classification type\s*:\s*(DSCP|PCP)", text))
    return {"pfc": [priority for priority in range(8) if bitmap >> priority & 1], "trust": kind.lower()}


def parse_nicctl_dcqcn(text: str) -> bool:
    """Whether DCQCN is on, in any profile: each card lists several, most of them unused."""
    cards = [re.findall(r"Status\s*:\s*(Enabled|Disabled)", card) for card in re.split(r"(?m)^NIC\b", text)]
    (is_on,) = {"Enabled" in states for states in cards if states}
    return is_on


NICCTL_QOS = Tool("nicctl show qos", parse_nicctl_qos)
NICCTL_DCQCN = Tool("nicctl show dcqcn", parse_nicctl_dcqcn)
