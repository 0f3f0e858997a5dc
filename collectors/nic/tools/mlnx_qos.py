"""`mlnx_qos`, read into the terms of the kernel's DCB answer.

Priority trust state: dscp
    prio:3 dscp:31,30,29,28,27,26,25,24,
PFC configuration:
    enabled     0   0   0   1   0   0   0   0
"""

import re
from typing import Any

from hostcheck.collectors.nic.queries.dcb import SELECTOR_DSCP
from hostcheck.collectors.sources.tool import InPaste, Tool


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


MLNX_QOS = Tool(
    "mlnx_qos -i {netdev}",
    parse_mlnx_qos,
    mark=r"DCBX mode:|Priority trust state:|PFC configuration:",
    paste=InPaste(once="DCBX|Priority trust|PFC conf", command_line=r"mlnx_qos\b.{0,80}?\s(?:-i\s*|--interface[= ])"),
)
