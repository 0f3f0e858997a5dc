"""`ip -o addr`.

2: eno1    inet 192.0.2.10/24 brd 192.0.2.255 scope global eno1
"""

import re

from hostcheck.collectors.sources.tool import Tool


def parse_addresses(text: str) -> dict[str, list[str]]:
    """Return the addresses by interface."""
    addresses: dict[str, list[str]] = {}
    for name, address in re.findall(r"^\d+: ([^\s@]+)\S*\s+inet6? ([0-9a-f.:]+(?:/\d+)?)", text, re.MULTILINE):
        addresses.setdefault(name, []).append(address)
    if not addresses:
        raise ValueError("it lists no address")
    return addresses


IP_ADDRESSES = Tool("ip -o addr", parse_addresses, sos=("networking/ip_-o_addr",))
