"""IP interfaces, as a process's `getifaddrs` would list them."""

import re
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Fact, first_known
from hostcheck.collectors.nic.netdev import read_is_up
from hostcheck.collectors.sources.base import Source


class Interface(NamedTuple):
    name: str
    addresses: tuple[str, ...]  # as "192.0.2.1/24"
    is_running: bool

    @property
    def has_outside_address(self) -> bool:
        """One that is neither loopback nor link-local."""
        return not all(address.startswith(("127.", "::1/", "169.254.", "fe80:")) for address in self.addresses)


def read_interfaces(source: Source, foreign_pid: int | None = None) -> Fact[tuple[Interface, ...]]:
    """This process's, or those of a process in another network namespace."""
    if foreign_pid is not None:
        return source.query("addresses", str(foreign_pid)).map(_from_answer)
    return first_known(
        source.query("addresses").map(_from_answer),
        lambda: source.stored_output("ip", "-o", "addr").map(lambda text: _from_ip_addr(source, text)),
    )


def _from_answer(answer: Any) -> tuple[Interface, ...]:
    return tuple(
        Interface(str(each["name"]), tuple(map(str, each["addresses"])), bool(each["running"])) for each in answer
    )


def _from_ip_addr(source: Source, text: str) -> tuple[Interface, ...]:
    addresses: dict[str, list[str]] = {}
    for name, address in re.findall(r"^\d+: ([^\s@]+)\S*\s+inet6? ([0-9a-f.:]+(?:/\d+)?)", text, re.MULTILINE):
        addresses.setdefault(name, []).append(address)
    if not addresses:
        raise ValueError("no address")
    return tuple(
        Interface(name, tuple(found), read_is_up(source, name).assuming(True)) for name, found in addresses.items()
    )
