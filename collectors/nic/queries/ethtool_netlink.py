"""A port's module, and why its link is down, by ethtool's netlink. Numbers are those of Linux's `ethtool_netlink.h`."""

import errno
import struct
from typing import Any

from hostcheck.collectors.sources import netlink
from hostcheck.collectors.sources.query import Query, RefreshInterval

_NETLINK_GENERIC, _CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 16, 16, 3, 1, 2
_LINKSTATE_GET, _MODULE_EEPROM_GET = 6, 31
_HEADER, _DEVICE_NAME, _NESTED = 1, 2, 0x8000
_STATE, _SUBSTATE = 5, 6
_OFFSET, _LENGTH, _PAGE, _I2C_ADDRESS, _DATA = 2, 3, 4, 6, 7
_MODULE_ADDRESS = 0x50


def ask_module(interface: str) -> dict[str, Any]:
    from hostcheck.collectors.nic.module_memory import decode_module

    family = _family()

    def read(page: int, offset: int, length: int) -> bytes:
        place = {
            _OFFSET: struct.pack("=I", offset),
            _LENGTH: struct.pack("=I", length),
            _PAGE: bytes([page]),
            _I2C_ADDRESS: bytes([_MODULE_ADDRESS]),
        }
        return _ask(family, _MODULE_EEPROM_GET, _about(interface) | place)[_DATA]

    return decode_module(read)


def ask_link_state(interface: str) -> list[int]:
    """Return `ethtool_link_ext_state` and its substate, as far as the driver gives them."""
    answer = _ask(_family(), _LINKSTATE_GET, _about(interface))
    return [answer[kind][0] for kind in (_STATE, _SUBSTATE) if kind in answer]


def _family() -> int:
    try:
        answer = _ask(_CONTROLLER, _GET_FAMILY, {_FAMILY_NAME: b"ethtool\0"})
    except FileNotFoundError:  # before Linux 5.6
        raise OSError(errno.EOPNOTSUPP, "operation not supported") from None
    return int(struct.unpack("=H", answer[_FAMILY_ID])[0])


def _about(interface: str) -> dict[int, bytes]:
    return {_HEADER | _NESTED: netlink.pack_attribute(_DEVICE_NAME, interface.encode() + b"\0")}


def _ask(family: int, command: int, attributes: dict[int, bytes]) -> dict[int, bytes]:
    question = bytes([command, 1, 0, 0]) + b"".join(netlink.pack_attribute(*each) for each in attributes.items())
    return dict(netlink.attributes(netlink.request(_NETLINK_GENERIC, family, question)[0][4:]))


# A module answers over I2C, while the kernel holds a lock that other network changes wait for.
_MODULE_REFRESH = RefreshInterval(270, ("/sys/class/net/{}/ifindex", "/sys/class/net/{}/carrier_down_count"))
MODULE = Query("module", ask_module, refresh=_MODULE_REFRESH)
LINK_STATE = Query("link_state", ask_link_state)
