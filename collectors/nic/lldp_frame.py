"""An LLDP frame from the wire (IEEE 802.1AB), in the words of `lldpctl -f keyvalue`, so that one parser reads both."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

NEAREST_BRIDGE = bytes.fromhex("0180c200000e")  # no switch forwards it, so it comes from the cable's other end
ETHERTYPE = 0x88CC

_END, _CHASSIS, _PORT, _TIME_TO_LIVE, _PORT_DESCRIPTION, _NAME, _CAPABILITIES, _ORGANISATION = 0, 1, 2, 3, 4, 5, 7, 127
_CHASSIS_KINDS = {2: "ifalias", 4: "mac", 5: "ip", 6: "ifname", 7: "local"}
_PORT_KINDS = {1: "ifalias", 3: "mac", 4: "ip", 5: "ifname", 7: "local"}
_ROLES = {"Bridge": 0x04, "Router": 0x10}
_FRAME_SIZE = bytes.fromhex("00120f04")
_DCBX = (bytes.fromhex("0080c20b"), bytes.fromhex("0080c20c"))  # PFC and application priorities
_LONGEST_NAME = 255

Field = tuple[str, str]


class Announcement(NamedTuple):
    sender: str  # its chassis and port
    seconds: int  # for which it holds; 0 takes an earlier one back
    text: str


def parse_frame(frame: bytes, interface: str) -> Announcement:
    """Parse an LLDP frame.

    Raises ValueError. Only the fields that hostcheck uses are kept, and none can contain a line break.
    """
    if frame[:6] != NEAREST_BRIDGE or int.from_bytes(frame[12:14], "big") != ETHERTYPE:
        raise ValueError("it is not LLDP for the nearest bridge")
    entries = list(_entries(frame[14:]))
    if [kind for kind, _ in entries[:3]] != [_CHASSIS, _PORT, _TIME_TO_LIVE]:
        raise ValueError("it does not begin with a chassis, a port and a time to live")
    chassis, port, time_to_live = (value for _, value in entries[:3])
    if min(len(chassis), len(port), len(time_to_live)) < 2:
        raise ValueError("its chassis, port or time to live is empty")
    fields = [("via", "LLDP"), _identifier("chassis", chassis, _CHASSIS_KINDS), _identifier("port", port, _PORT_KINDS)]
    for kind, value in entries[3:]:
        fields += _fields(kind, value)
    text = "".join(f"lldp.{interface}.{key}={value}\n" for key, value in fields)
    return Announcement(f"{chassis.hex()} {port.hex()}", int.from_bytes(time_to_live[:2], "big"), text)


def _entries(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + 2 <= len(data):
        kind, length = divmod(int.from_bytes(data[offset : offset + 2], "big"), 512)
        if kind == _END:
            return
        offset += 2 + length
        if offset > len(data):
            raise ValueError("it is cut short")
        yield kind, data[offset - length : offset]


def _identifier(of: str, entry: bytes, kinds: Mapping[int, str]) -> Field:
    kind, value = kinds.get(entry[0], "local"), entry[1:]
    if kind == "mac":
        return f"{of}.mac", value[:_LONGEST_NAME].hex(":")
    if kind == "ip" and len(value) in (5, 17):  # after its address family
        return f"{of}.ip", str(ipaddress.ip_address(value[1:]))
    return f"{of}.{'local' if kind == 'ip' else kind}", _text(value)


def _fields(kind: int, value: bytes) -> Iterator[Field]:
    if kind == _NAME:
        yield "chassis.name", _text(value)
    elif kind == _PORT_DESCRIPTION:
        yield "port.descr", _text(value)
    elif kind == _CAPABILITIES and len(value) >= 4:
        yield from ((f"chassis.{role}.enabled", "on" if value[3] & bit else "off") for role, bit in _ROLES.items())
    elif kind == _ORGANISATION and value.startswith(_FRAME_SIZE) and len(value) == 6:
        yield "port.mfs", str(int.from_bytes(value[4:], "big"))
    elif kind == _ORGANISATION and value.startswith(_DCBX):
        yield "unknown-tlvs.unknown-tlv.oui", value[:3].hex(",").upper()
        yield "unknown-tlvs.unknown-tlv.subtype", str(value[3])
        yield "unknown-tlvs.unknown-tlv", value[4:].hex(",").upper()


def _text(value: bytes) -> str:
    text = value[:_LONGEST_NAME].partition(b"\0")[0].decode("utf-8", "replace")
    return "".join(each if each.isprintable() else " " for each in text).strip()
