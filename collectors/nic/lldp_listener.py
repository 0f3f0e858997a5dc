"""Listens for LLDP on the rails, and sends nothing. Between two checks, the frames wait in the kernel."""

import select
import socket
import struct
import time
from collections.abc import Callable, Iterable

from hostcheck.collectors.nic.lldp_frame import ETHERTYPE, NEAREST_BRIDGE, Announcement, parse_frame
from hostcheck.collectors.nic.queries import heard
from hostcheck.collectors.nic.tools.lldpctl import parse_lldp
from hostcheck.collectors.sources.answer_cache import AnswerCache

_SOL_PACKET, _ADD_MEMBERSHIP, _MULTICAST = 263, 1, 0
_LARGEST_FRAME = 9216
_MOST_AT_ONCE = 256  # a flood never runs dry
_PAUSE = 0.1  # seconds between two looks, which bounds what a flood can cost


class Listener:
    """Listens for LLDP on some interfaces. `warn` is called once for each kind of trouble."""

    def __init__(self, answer_cache: AnswerCache, warn: Callable[[str], None]) -> None:
        self._answer_cache = answer_cache
        self._warn = warn
        self._warned: set[str] = set()
        self._sockets: dict[tuple[str, int], socket.socket] = {}  # by interface and its index
        self._texts: dict[str, str] = {}
        self._connections: dict[str, int | None] = {}  # by interface, at the last look

    def follow(self, interfaces: Iterable[str]) -> None:
        """Listen on these and no others. One that has been made anew gets a new socket."""
        before, self._sockets = self._sockets, {}
        for name in interfaces:
            try:
                key = (name, socket.if_nametoindex(name))
                self._sockets[key] = before.pop(key) if key in before else _open(*key)
                self._connections.setdefault(name, heard.connection_number(name))
            except PermissionError:
                self._warn_once("cannot listen for LLDP: that takes root, or CAP_NET_RAW")
            except OSError as error:
                self._warn_once(f"cannot listen for LLDP: {error.strerror or error}")
        for handle in before.values():
            handle.close()

    def has_news(self) -> bool:
        """Read the waiting frames without blocking. Return whether a neighbour has appeared, changed or expired."""
        for (name, _), handle in self._sockets.items():
            if announcements := self._take(name, handle):
                heard.note(self._answer_cache, name, announcements)
        before, self._texts = self._texts, {name: heard.ask(self._answer_cache, name) for name, _ in self._sockets}
        return any(text != before.get(name, "") for name, text in self._texts.items())

    def wait(self, seconds: float) -> None:
        """Listen for so long, or until a switch has spoken on every interface."""
        end, silent = time.monotonic() + seconds, dict(self._sockets)
        while silent and (left := end - time.monotonic()) > 0:
            select.select(list(silent.values()), [], [], left)
            for (name, index), handle in list(silent.items()):
                if announcements := self._take(name, handle):
                    heard.note(self._answer_cache, name, announcements)
                if any(map(_is_of_a_switch, announcements)):
                    del silent[name, index]
            time.sleep(_PAUSE if silent else 0)

    def _take(self, name: str, handle: socket.socket) -> list[Announcement]:
        found = []
        for _ in range(_MOST_AT_ONCE):
            try:
                frame, (_, _, addressed_to, _, _) = handle.recvfrom(_LARGEST_FRAME)
            except BlockingIOError:
                break
            except OSError:  # said once when the interface goes down
                continue
            # Any host of the subnet can send such a frame to the NIC's own address.
            if addressed_to == socket.PACKET_MULTICAST and frame.startswith(NEAREST_BRIDGE):
                try:
                    found.append(parse_frame(frame, name))
                except ValueError as error:
                    self._warn_once(f"an LLDP frame on {name} is left out: {error}")
        before, self._connections[name] = self._connections[name], heard.connection_number(name)
        # If the link has come up again since the last look, the earlier frames may be from the old switch.
        return found if before == self._connections[name] else found[-1:]

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)


def _is_of_a_switch(announcement: Announcement) -> bool:
    return bool(announcement.seconds) and any(each.is_switch for each in parse_lldp(announcement.text).values())


def _open(name: str, index: int) -> socket.socket:
    """Open a socket for LLDP's ethertype only, so that other traffic is not slowed.

    Its multicast membership ends with it.
    """
    handle = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
    try:
        handle.bind((name, ETHERTYPE))
        handle.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("=iHH8s", index, _MULTICAST, 6, NEAREST_BRIDGE))
    except OSError:
        handle.close()
        raise
    return handle
