"""iproute2's `dcb`, read into the terms of the kernel's DCB answer.

prio-pfc 0:off 1:off 2:off 3:on 4:off 5:off 6:off 7:off
dscp-prio AF31:3 CS6:6
"""

import re
from typing import Any

from hostcheck.collectors.nic.queries.dcb import SELECTOR_DSCP, SELECTOR_TCP_OR_UDP, SELECTOR_UDP
from hostcheck.collectors.sources.tool import InPaste, Tool

_APP_SELECTORS = {"dscp-prio": SELECTOR_DSCP, "dgram-port-prio": SELECTOR_UDP, "port-prio": SELECTOR_TCP_OR_UDP}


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


DCB_PFC = Tool(
    "dcb pfc show dev {netdev}",
    parse_dcb_pfc,
    mark=r"pfc-cap\s|prio-pfc\s",
    paste=InPaste(once="pfc-cap|prio-pfc", command_line=r"dcb(?:\s+-\w+)*\s+pfc\s+show\s+dev\s+"),
)
DCB_APP = Tool(
    "dcb app show dev {netdev}",
    parse_dcb_app,
    mark=r"(?:dscp|default|ethtype|(?:stream-|dgram-)?port)-prio\s",
    paste=InPaste(
        once="dscp-prio", only_marked=True, command_line=r"dcb(?:\s+-\w+)*\s+app\s+show\s+dev\s+", may_be_empty=True
    ),
)
