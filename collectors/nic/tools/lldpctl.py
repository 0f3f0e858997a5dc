"""Each interface's switch, from `lldpctl -f keyvalue`."""

import re
from typing import NamedTuple


class Neighbour(NamedTuple):
    switch: str
    port: str | None


def parse_lldp(text: str) -> dict[str, Neighbour]:
    """By interface. Of several neighbours, such as a switch and a NIC's own agent, the first bridge counts."""
    heard: dict[str, list[dict[str, str]]] = {}
    # An interface's name may hold dots, so it ends where a known key begins.
    for interface, key, value in re.findall(r"(?m)^[ \t]*lldp\.(\S+?)\.(via|(?:chassis|port)\.[\w.-]+)=(.*)", text):
        neighbours = heard.setdefault(interface, [])
        if key == "via" or not neighbours:
            neighbours.append({})
        neighbours[-1].setdefault(key, value.strip())
    if text.strip() and not heard:
        raise ValueError("it lists no LLDP neighbour")
    found = {}
    for interface, neighbours in heard.items():
        fields = max(neighbours, key=lambda one: (one.get("chassis.Bridge.enabled") == "on", "chassis.name" in one))
        if switch := _first(fields, "chassis.name", "chassis.mac", "chassis.local", "chassis.ip"):
            found[interface] = Neighbour(switch, _first(fields, "port.ifname", "port.descr", "port.local", "port.mac"))
    return found


def _first(fields: dict[str, str], *keys: str) -> str | None:
    return next((fields[key] for key in keys if fields.get(key)), None)
