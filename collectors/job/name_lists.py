"""Parses and matches the lists in NCCL_IB_HCA and NCCL_SOCKET_IFNAME as NCCL does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.libraries import CURRENT, Version
from hostcheck.collectors.nic.interfaces import Interface

MAX_DEVICES, _MAX_INTERFACES = 32, 16


class NameList(NamedTuple):
    excludes: bool
    is_exact: bool
    entries: tuple[tuple[str, int], ...]  # name and port; -1 is any port

    def admits(self, name: str, port: int = -1) -> bool:
        matches = not self.entries or any(
            (name == entry if self.is_exact else name.startswith(entry)) and (-1 in (port, wanted) or port == wanted)
            for entry, wanted in self.entries
        )
        return matches != self.excludes

    def names(self, name: str) -> bool:
        """Return whether the list names exactly this device, and not only a prefix of its name."""
        return not self.excludes and any(name == entry for entry, _ in self.entries)


def parse_name_list(text: str | None, version: Version = CURRENT, limit: int = MAX_DEVICES) -> NameList:
    text = text or ""
    excludes, text = text.startswith("^"), text.removeprefix("^")
    is_exact, text = text.startswith("="), text.removeprefix("=")
    entries = []
    for name, colon, rest in (entry.partition(":") for entry in text.split(",")):
        is_any = not colon or (not rest.partition(":")[0] and version >= (2, 30, 7))
        number = re.match(r"\s*[+-]?[0-9]{1,9}", rest)
        if name:
            entries.append((name, -1 if is_any else int(number[0]) if number else 0))
    return NameList(excludes, is_exact, tuple(entries[:limit]))


def select_interfaces(
    interfaces: Sequence[Interface], wanted: str | None, family: str | None, version: Version = CURRENT
) -> list[str]:
    """Return the interfaces that NCCL selects. It bootstraps over the first."""
    is_recent = version >= (2, 28, 3)
    running = [interface for interface in interfaces if interface.is_running or not is_recent]
    usable = []
    if family != "AF_INET6":
        usable += [each.name for each in running if any(map(_is_ipv4, each.addresses))]
    if family != "AF_INET":
        usable += [each.name for each in running if any(map(_is_usable_ipv6, each.addresses))]
    patterns = (
        ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"] if is_recent else ["ib", "^docker,lo", "docker", "lo"]
    )
    if wanted and len(wanted) > 1:
        patterns = [wanted]
    for pattern in patterns:
        admits = parse_name_list(pattern, version, _MAX_INTERFACES).admits
        if found := list(filter(admits, dict.fromkeys(usable))):
            return found[:_MAX_INTERFACES]
    return []


def _is_ipv4(address: str) -> bool:
    return ":" not in address


def _is_usable_ipv6(address: str) -> bool:
    return ":" in address and address.partition("/")[0] != "::1"
