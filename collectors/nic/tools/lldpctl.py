"""Each interface's switch, from `lldpctl -f keyvalue`. It shows DCBX (IEEE 802.1Qaz) as TLVs that it does not know.

lldp.rail0.via=LLDP
lldp.rail0.chassis.name=leaf-0
lldp.rail0.port.ifname=swp1
lldp.rail0.port.mfs=9216
lldp.rail0.unknown-tlvs.unknown-tlv.oui=00,80,C2
lldp.rail0.unknown-tlvs.unknown-tlv.subtype=11
lldp.rail0.unknown-tlvs.unknown-tlv=08,08
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.sources.tool import InPaste, Tool

_SWITCH_KEYS = ("chassis.name", "chassis.mac", "chassis.local", "chassis.ip", "chassis.ifname", "chassis.ifalias")
_PORT_KEYS = ("port.ifname", "port.descr", "port.local", "port.mac", "port.ifalias", "port.ip")
_ROLE_KEYS = ("chassis.Bridge.enabled", "chassis.Router.enabled")
_FRAME_KEY, _TLV = "port.mfs", "unknown-tlvs.unknown-tlv"
_PFC, _APPLICATIONS = _DCBX = ("00,80,C2 11", "00,80,C2 12")  # OUI and subtype
_WILLING = 0x80
_SMALLEST_FRAME = 576  # some switches send 0 for "not set"
# An interface's name may hold dots, so it ends where a known key begins.
_LINE = r"(?m)^[ \t]*lldp\.(\S+?)\.(via|(?:chassis|port|unknown-tlvs)\.[\w.-]+)=(.*)"


class Neighbour(NamedTuple):
    """The device at the other end of a cable. A field is None if the device does not announce it."""

    switch: str
    port: str | None
    is_switch: bool = False  # by its own word
    frame_bytes: int | None = None
    pfc: tuple[int, ...] | None = None  # the priorities that have it
    is_willing: bool = False  # it offers to take over the host's PFC
    apps: tuple[tuple[int, int, int], ...] = ()  # selector, priority and number, as DCB netlink has them
    is_host: bool = False  # it says that it is neither a bridge nor a router

    @property
    def standing(self) -> tuple[bool, bool]:
        """A sort key. Of several neighbours on one port, the highest counts."""
        return self.is_switch, self.pfc is not None


def parse_lldp(text: str) -> dict[str, Neighbour]:
    """Return the neighbour of each interface.

    Of several, such as a switch and a NIC's own agent, the first bridge counts.
    """
    heard: dict[str, list[dict[str, str]]] = {}
    for interface, key, value in _lines(text):
        neighbours = heard.setdefault(interface, [])
        if key == "via" or not neighbours:
            neighbours.append({})
        neighbours[-1].setdefault(key, value)
    if text.strip() and not heard:
        raise ValueError("it lists no LLDP neighbour")
    found = {}
    for interface, neighbours in heard.items():
        fields = max(neighbours, key=_standing)
        if switch := _first(fields, *_SWITCH_KEYS):
            found[interface] = _neighbour(switch, fields)
    return found


def _lines(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each line's interface, key and value.

    A TLV's key is its OUI and subtype, which lldpctl gives in the lines before.
    """
    named: dict[str, str] = {}
    for interface, key, value in re.findall(_LINE, text):
        if key == _TLV:
            key, named = f"{named.get('oui', '').upper()} {named.get('subtype')}", {}
        elif key.startswith(_TLV):
            named[key.rpartition(".")[2]] = value.strip()
            continue
        yield interface, key, value.strip()


def _standing(fields: dict[str, str]) -> tuple[bool, ...]:
    """Return a sort key that prefers a switch's LLDP entry.

    A switch that also speaks CDP is two neighbours, and only LLDP has its PFC.
    """
    return *(fields.get(key) == "on" for key in _ROLE_KEYS), "chassis.name" in fields, _PFC in fields


def _neighbour(switch: str, fields: dict[str, str]) -> Neighbour:
    size = int(fields[_FRAME_KEY]) if re.fullmatch("[0-9]{1,5}", fields.get(_FRAME_KEY, "")) else 0
    pfc, table = _octets(fields.get(_PFC, "")), _octets(fields.get(_APPLICATIONS, ""))[1:]
    entries = struct.iter_unpack(">BH", table) if len(table) % 3 == 0 else ()
    return Neighbour(
        switch,
        _first(fields, *_PORT_KEYS),
        is_switch=any(fields.get(key) == "on" for key in _ROLE_KEYS),
        is_host=all(fields.get(key) == "off" for key in _ROLE_KEYS),
        frame_bytes=size if size >= _SMALLEST_FRAME else None,
        pfc=tuple(priority for priority in range(8) if pfc[1] >> priority & 1) if len(pfc) == 2 else None,
        is_willing=len(pfc) == 2 and bool(pfc[0] & _WILLING),
        apps=tuple((head & 7, head >> 5, number) for head, number in entries),
    )


def _octets(text: str) -> bytes:
    """Return a TLV's bytes, or no bytes if it is damaged."""
    try:
        return bytes.fromhex(text.replace(",", " "))
    except ValueError:
        return b""


def _first(fields: dict[str, str], *keys: str) -> str | None:
    return next((fields[key] for key in keys if fields.get(key)), None)


def _without_unread_keys(text: str) -> str:
    """Keep only the keys that are parsed.

    A switch also announces its software, management addresses and serial number.
    """
    read, lines = {"via", _FRAME_KEY, *_ROLE_KEYS, *_SWITCH_KEYS, *_PORT_KEYS}, []
    for name, key, value in _lines(text):
        if key in read:
            lines.append(f"lldp.{name}.{key}={value}\n")
        elif key in _DCBX:
            oui, subtype = key.split()
            lines += (f"lldp.{name}.{_TLV}{each}\n" for each in (f".oui={oui}", f".subtype={subtype}", f"={value}"))
    if not lines:
        parse_lldp(text)  # what is not lldpctl's at all must not come to mean "no neighbours"
    return "".join(lines)


LLDPCTL = Tool(
    "lldpctl -f keyvalue",
    parse_lldp,
    mark=r"lldp\.\S+=",
    paste=InPaste(adds_up=True, hints={"LLDP neighbors:": "of lldpctl, give the output of `-f keyvalue`"}),
    keep=_without_unread_keys,
    secrets={"switch": r"\.chassis\.(?:name|local|ifname|ifalias)=(.*\S)", "port": r"\.port\.(?:descr|ifalias)=(.*\S)"},
    free_text=r"\.(?:port\.(?:ifname|local|ip|mac)|chassis\.(?:ip|mac))=(.*\S)",
    names={"switch": r"\.chassis\.name=(.*\S)"},
)
