"""IP interfaces, as a process's `getifaddrs` would list them."""

from typing import Any, NamedTuple

from hostcheck.collectors.fact import Fact, first_known
from hostcheck.collectors.nic.netdev import read_is_up
from hostcheck.collectors.nic.queries.addresses import ADDRESSES
from hostcheck.collectors.sources.base import Source


class Interface(NamedTuple):
    name: str
    addresses: tuple[str, ...]  # as "192.0.2.1/24"
    is_running: bool

    @property
    def has_outside_address(self) -> bool:
        """True if the interface has an address that is neither loopback nor link-local."""
        return not all(address.startswith(("127.", "::1/", "169.254.", "fe80:")) for address in self.addresses)


def read_interfaces(source: Source, foreign_pid: int | None = None) -> Fact[tuple[Interface, ...]]:
    """Return this process's interfaces, or those of a process in another network namespace."""
    if foreign_pid is not None:
        return source.query(ADDRESSES, str(foreign_pid)).map_json(_from_answer)
    return first_known(
        source.query(ADDRESSES).map_json(_from_answer),
        lambda: _from_text(source),
    )


def _from_answer(answer: Any) -> tuple[Interface, ...]:
    return tuple(
        Interface(str(each["name"]), tuple(map(str, each["addresses"])), bool(each["running"])) for each in answer
    )


def _from_text(source: Source) -> Fact[tuple[Interface, ...]]:
    from hostcheck.collectors.nic.tools.ip import IP_ADDRESSES

    def interface(name: str, addresses: list[str]) -> Interface:
        return Interface(name, tuple(addresses), read_is_up(source, name).assuming(True))

    return source.stored(IP_ADDRESSES).map(lambda found: tuple(interface(*each) for each in found.items()))
