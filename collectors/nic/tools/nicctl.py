"""`nicctl`, of AMD's Pensando NICs, read into the terms of the kernel's DCB answer.

NIC  : 00000000-0000-0000-0000-000000000001 (0000:f6:00.0)
Port : 00000000-0001-4242-4242-000000000000
Classification type : DSCP
DSCP bitmap         : 0x0000000001000000 ==> priority : 3
PFC priority bitmap : 0x8
"""

import re
from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.nic.card_answers import CardAnswer
from hostcheck.collectors.nic.queries.dcb import SELECTOR_DSCP
from hostcheck.collectors.sources.tool import Tool


def parse_nicctl_qos(text: str) -> list[CardAnswer]:
    """Return one answer for each port of each card."""
    answers = []
    for address, card in _cards(text):
        for block in re.split(r"(?m)^(?=[ \t]*Port[ \t]*:)", card):
            port = re.match(r"\s*Port\s*:\s*([0-9a-f-]+)", block)
            if fields := _qos_fields(block):
                answers.append(CardAnswer(address, port[1] if port else None, fields))
    if not answers:
        raise ValueError("it shows no card's QoS")
    return answers


def _qos_fields(block: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if pfc := re.search(r"PFC priority bitmap\s*:\s*(\w+)", block):
        fields["pfc"] = _bits(pfc[1], 8)
    if kind := re.search(r"Classification type\s*:\s*(DSCP|PCP)", block):
        fields["trust"] = kind[1].lower()
    if rows := re.findall(r"DSCP bitmap\s*:\s*(\w+)\s*==> priority\s*:\s*([0-7])", block):
        fields["apps"] = [[SELECTOR_DSCP, int(priority), dscp] for bits, priority in rows for dscp in _bits(bits, 64)]
    return fields


def _bits(bitmap: str, count: int) -> list[int]:
    return [bit for bit in range(count) if int(bitmap, 16) >> bit & 1]


def parse_nicctl_dcqcn(text: str) -> list[CardAnswer]:
    """Return for each card whether DCQCN is on in any profile. A card lists several profiles, most of them unused."""
    cards = [(address, re.findall(r"Status\s*:\s*(Enabled|Disabled)", card)) for address, card in _cards(text)]
    if not any(states for _, states in cards):
        raise ValueError("it shows no card's DCQCN")
    return [CardAnswer(address, None, {"is_on": "Enabled" in states}) for address, states in cards if states]


def _cards(text: str) -> Iterator[tuple[str | None, str]]:
    for card in re.split(r"(?m)^[ \t]*NIC\b", text):
        address = re.search(r"\(([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\)", card.partition("\n")[0])
        yield address[1] if address else None, card


NICCTL_QOS = Tool("nicctl show qos", parse_nicctl_qos)
NICCTL_DCQCN = Tool("nicctl show dcqcn", parse_nicctl_dcqcn)
