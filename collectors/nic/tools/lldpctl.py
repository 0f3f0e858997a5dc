"""Each interface's switch, from `lldpctl -f keyvalue`.

lldp.rail0.via=LLDP
lldp.rail0.chassis.name=leaf-0
lldp.rail0.port.ifname=swp1
"""

import re
from typing import NamedTuple

from hostcheck.collectors.sources.tool import InPaste, Tool

_SWITCH_KEYS = ("chassis.name", "chassis.mac", "chassis.local", "chassis.ip")
_PORT_KEYS = ("port.ifname", "port.descr", "port.local", "port.mac")
_BRIDGE_KEY = "chassis.Bridge.enabled"
# An interface's name may hold dots, so it ends where a known key begins.
_LINE = r"(?m)^[ \t]*lldp\.(\S+?)\.(via|(?:chassis|port)\.[\w.-]+)=(.*)"


class Neighbour(NamedTuple):
    switch: str
    port: str | None


def parse_lldp(text: str) -> dict[str, Neighbour]:
    """By interface. Of several neighbours, such as a switch and a NIC's own agent, the first bridge counts."""
    heard: dict[str, list[dict[str, str]]] = {}
    for interface, key, value in re.findall(_LINE, text):
        neighbours = heard.setdefault(interface, [])
        if key == "via" or not neighbours:
            neighbours.append({})
        neighbours[-1].setdefault(key, value.strip())
    if text.strip() and not heard:
        raise ValueError("it lists no LLDP neighbour")
    found = {}
    for interface, neighbours in heard.items():
        fields = max(neighbours, key=lambda one: (one.get(_BRIDGE_KEY) == "on", "chassis.name" in one))
        if switch := _first(fields, *_SWITCH_KEYS):
            found[interface] = Neighbour(switch, _first(fields, *_PORT_KEYS))
    return found


def _first(fields: dict[str, str], *keys: str) -> str | None:
    return next((fields[key] for key in keys if fields.get(key)), None)


def _without_unread_keys(text: str) -> str:
    """A switch also tells its software and its management addresses."""
    read = {"via", _BRIDGE_KEY, *_SWITCH_KEYS, *_PORT_KEYS}
    lines = [f"lldp.{name}.{key}={value}\n" for name, key, value in re.findall(_LINE, text) if key in read]
    if not lines:
        parse_lldp(text)  # what is not lldpctl's at all must not come to mean "no neighbours"
    return "".join(lines)


LLDPCTL = Tool(
    "lldpctl -f keyvalue",
    parse_lldp,
    mark=r"lldp\.\S+=",
    paste=InPaste(adds_up=True, hints={"LLDP neighbors:": "of lldpctl, give the output of `-f keyvalue`"}),
    keep=_without_unread_keys,
    secrets={"switch": r"\.chassis\.(?:name|local)=(.*\S)", "port": r"\.port\.descr=(.*\S)"},
    names={"switch": r"\.chassis\.name=(.*\S)"},
)
