"""PFC, the application table and buffers, by DCB netlink. Layouts are those of Linux's `dcbnl.h`."""

import struct
from typing import Any

from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.query import Query

_NETLINK_ROUTE, _RTM_GETDCB, _CMD_IEEE_GET = 0, 78, 21
SELECTOR_UDP, SELECTOR_TCP_OR_UDP, SELECTOR_DSCP = 3, 4, 5
_ATTR_IFNAME, _ATTR_IEEE, _ATTR_DCBX = 1, 13, 14
_IEEE_PFC, _IEEE_APP_TABLE, _IEEE_PEER_PFC, _IEEE_PEER_APP, _IEEE_BUFFER = 2, 3, 5, 6, 10
_IEEE_APP, _DCBX_HOST = 1, 1
_MESSAGE = struct.Struct("=BBH")


def ask(interface: str) -> dict[str, Any]:
    question = _MESSAGE.pack(0, _CMD_IEEE_GET, 0) + netlink.pack_attribute(_ATTR_IFNAME, interface.encode() + b"\0")
    return decode(netlink.request(_NETLINK_ROUTE, _RTM_GETDCB, question)[0])


def decode(payload: bytes) -> dict[str, Any]:
    """Return a DCB reply as JSON. A key is left out if the driver gave no value."""
    top = dict(netlink.attributes(payload[_MESSAGE.size :]))
    ieee = dict(netlink.attributes(top.get(_ATTR_IEEE, b"")))
    answer: dict[str, Any] = {}
    if _ATTR_DCBX in top:
        answer["firmware_managed"] = not top[_ATTR_DCBX][0] & _DCBX_HOST
    if _IEEE_PFC in ieee:
        answer["pfc"] = _priorities(ieee[_IEEE_PFC])
    if any(ieee.get(_IEEE_PEER_PFC, b"")[:2]):  # with no peer, a driver leaves even its capacity at zero
        answer["peer_pfc"] = _priorities(ieee[_IEEE_PEER_PFC])
    for key, table in (("apps", _IEEE_APP_TABLE), ("peer_apps", _IEEE_PEER_APP)):
        if table in ieee:
            entries = netlink.attributes(ieee[table])
            answer[key] = [list(struct.unpack_from("=BBH", entry)) for kind, entry in entries if kind == _IEEE_APP]
    if _IEEE_BUFFER in ieee:
        fields = struct.unpack_from("=8B8I", ieee[_IEEE_BUFFER])
        answer["buffers"] = [fields[8 + buffer] if buffer < 8 else 0 for buffer in fields[:8]]
    return answer


def _priorities(pfc: bytes) -> list[int]:
    return [priority for priority in range(8) if pfc[1] >> priority & 1]


DCB = Query("dcb", ask)
