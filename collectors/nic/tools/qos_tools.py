"""`mlnx_qos`, `dcb` and `nicctl`, read into the terms of the kernel's DCB answer."""

import re
from typing import Any

SELECTOR_UDP, SELECTOR_TCP_OR_UDP, SELECTOR_DSCP = 3, 4, 5
_APP_SELECTORS = {"dscp-prio": SELECTOR_DSCP, "dgram-port-prio": SELECTOR_UDP, "port-prio": SELECTOR_TCP_OR_UDP}


def parse_mlnx_qos(text: str) -> dict[str, Any]:
    lines = [line.strip() for line in text.splitlines()]

    def after(start: str) -> str | None:
        return next((line[len(start) :].strip() for line in lines if line.startswith(start)), None)

    enabled = _eight(after("enabled") or "")
    answer: dict[str, Any] = {"pfc": [priority for priority, on in enumerate(enabled) if on]}
    if mode := after("DCBX mode:"):
        answer["firmware_managed"] = mode.startswith("Firmware")
    if (trust := after("Priority trust state:")) in ("dscp", "pcp"):
        table = re.findall(r"prio:([0-7])\s+dscp:([\d,]+)", text) if trust == "dscp" else []
        answer["trust"] = trust
        answer["apps"] = [
            [SELECTOR_DSCP, int(priority), int(dscp)] for priority, row in table for dscp in row.split(",") if dscp
        ]
    if (sizes := after("Receive buffer size (bytes):")) and (buffers := after("buffer")):
        answer["buffers"] = [int(sizes.split(",")[buffer]) for buffer in _eight(buffers)]
    return answer


def _eight(row: str) -> list[int]:
    if len(numbers := [int(word) for word in row.split()]) != 8:
        raise ValueError("not one value for each priority")
    return numbers


def parse_dcb_pfc(text: str) -> dict[str, Any]:
    states = dict(re.findall(r"\b([0-7]):(on|off)\b", text.partition("prio-pfc")[2]))
    return {"pfc": [priority for priority in range(8) if states[str(priority)] == "on"]}


def parse_dcb_app(text: str) -> dict[str, Any]:
    apps, table = [], None
    for word in text.split():
        if word.endswith("-prio"):
            table = word
        elif table is None:
            raise ValueError("not an application table")
        elif table in _APP_SELECTORS:
            key, priority = word.split(":")
            apps.append([_APP_SELECTORS[table], int(priority), _dscp(key) if table == "dscp-prio" else int(key)])
    return {"apps": apps}


def _dscp(name: str) -> int:
    if name.startswith("AF"):
        return int(name[2]) * 8 + int(name[3]) * 2
    if name.startswith("CS"):
        return int(name[2]) * 8
    named = {"default": 0, "LE": 1, "EF": 46}
    return named[name] if name in named else int(name, 0)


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
