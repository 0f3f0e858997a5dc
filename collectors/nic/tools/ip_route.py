"""`ip route show table all`.

198.18.0.0/15 via 198.18.0.1 dev rail0 table 100
"""

import re

from hostcheck.collectors.sources.tool import Tool


def parse_routes(text: str) -> dict[str, list[str]]:
    """Return the destinations by interface.

    Local, broadcast and unreachable routes begin with that word, and are left out.
    """
    routes: dict[str, list[str]] = {}
    for destination, rest in re.findall(r"(?m)^(default|[0-9a-f]*[.:][0-9a-f.:/]*) (.*(?:\n\s+nexthop .*)*)", text):
        if destination == "default":
            destination = "::/0" if re.search(r"\bpref \w+", rest) else "0.0.0.0/0"
        for name in re.findall(r"\bdev (\S+)", rest):
            routes.setdefault(name, []).append(destination)
    if not routes:
        raise ValueError("it lists no route")
    return routes


IP_ROUTES = Tool("ip route show table all", parse_routes, sos=("networking/ip_route_show_table_all",))
