"""The TCP connection between `probe --peer` and `probe --listen`: one JSON object to a line."""

import json
import socket
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.probe.measure import Deadline

PROTOCOL = "hostcheck-probe-1"
PORT = 18514  # perftest takes the next, which is its usual one
_LONGEST_MESSAGE = 1 << 16


class Broken(Exception):
    """The other end went away, fell silent, or is not a probe."""


def parse_address(text: str, option: str) -> tuple[str, int]:
    host, colon, port = text.partition(":")
    is_port = port.isascii() and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65535
    if not host or host.startswith("-") or (colon and not is_port):
        raise InputError(f'{option} takes a host name or an IPv4 address, with an optional :PORT, not "{text}"')
    try:
        return socket.gethostbyname(host), int(port) if colon else PORT
    except (OSError, UnicodeError):
        raise InputError(f"{option}: {host} has no IPv4 address") from None


class Channel:
    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self._connection = connection
        self._deadline = deadline
        self._received = b""

    def send(self, **fields: object) -> None:
        try:
            self._connection.settimeout(5)
            self._connection.sendall(json.dumps(fields).encode() + b"\n")
        except OSError:
            raise Broken("the connection was lost") from None

    def receive(self, seconds: float) -> dict[str, Any]:
        patience = Deadline(self._deadline.left(seconds))
        try:
            while b"\n" not in self._received and len(self._received) < _LONGEST_MESSAGE:
                if not (left := patience.left()):
                    raise TimeoutError
                self._connection.settimeout(left)
                if not (data := self._connection.recv(4096)):
                    raise ConnectionError
                self._received += data
            line, _, self._received = self._received.partition(b"\n")
            fields = json.loads(line)
        except TimeoutError:
            raise Broken("no answer in time") from None
        except OSError:
            raise Broken("the connection was lost") from None
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise Broken("it is not a hostcheck probe")
        return fields


def field(message: dict[str, Any], name: str, kind: type) -> Any:
    if type(value := message.get(name)) is not kind:
        raise Broken("it is not a hostcheck probe of this release")
    return value
