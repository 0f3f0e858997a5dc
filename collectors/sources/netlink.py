"""A minimal netlink client that sends one request and reads the replies."""

import os
import struct
from collections.abc import Iterator

_REQUEST, _DUMP = 0x001, 0x300
_ERROR, _DONE = 2, 3
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")


def pack_attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        if length < _ATTRIBUTE.size or offset + length > len(data):
            raise ValueError("netlink attribute cut short")
        yield kind & 0x3FFF, data[offset + _ATTRIBUTE.size : offset + length]
        offset += length + -length % 4


def split_messages(data: bytes) -> tuple[list[bytes], bool]:
    """Return the payloads in a datagram, and whether it ends a dump. Raises the kernel's error as OSError."""
    payloads: list[bytes] = []
    offset = 0
    while offset < len(data):
        length, kind, _, _, _ = _HEADER.unpack_from(data, offset)
        if length < _HEADER.size or offset + length > len(data):
            raise ValueError("netlink message cut short")
        payload = data[offset + _HEADER.size : offset + length]
        if kind in (_ERROR, _DONE):
            code = -struct.unpack_from("=i", payload)[0] if payload else 0
            if 0 < code < 4096:
                raise OSError(code, os.strerror(code))
            return payloads, True
        payloads.append(payload)
        offset += length + -length % 4
    return payloads, False


def request(protocol: int, kind: int, payload: bytes, dump: bool = False) -> list[bytes]:
    return list(replies(protocol, kind, payload, dump))


def replies(protocol: int, kind: int, payload: bytes, dump: bool = False) -> Iterator[bytes]:
    """Yield the replies one by one, because users decide how long some dumps are."""
    import socket

    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        flags = _REQUEST | (_DUMP if dump else 0)
        link.send(_HEADER.pack(_HEADER.size + len(payload), kind, flags, 1, 0) + payload)
        while True:
            payloads, ended = split_messages(link.recv(1 << 16))
            yield from payloads
            if ended or not dump:
                return
