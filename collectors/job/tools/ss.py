"""TCP connections and their bytes, from `ss -Htine`. A figure that is zero is left out.

ESTAB 0 0 192.0.2.10:40001 192.0.2.11:50001 uid:1000 ino:75000 sk:2 cgroup:/ <->
     ts sack cubic rto:204 bytes_sent:812 bytes_acked:812 bytes_received:40000
"""

import re

from hostcheck.collectors.sources.tool import InPaste, Tool

# The inode; the address and port here, and there; the bytes sent and received; the whole minutes since the last byte.
Row = tuple[int, str, int, str, int, int, int, int]

_ENDS = r"(?m)^[ \t]*(?:([A-Z][A-Z0-9-]+)[ \t]+)?\d+[ \t]+\d+[ \t]+(\S+):(\d+)[ \t]+(\S+):(\d+)\b"


def parse_connections(text: str) -> list[Row]:
    _, *parts = re.split(_ENDS, text)
    if text.strip() and not parts:
        raise ValueError("it lists no connection")
    rows = []
    for at in range(0, len(parts), 6):
        state, here, port, there, far_port, rest = parts[at : at + 6]
        if state in (None, "ESTAB"):
            fields = dict(re.findall(r"\b(ino|rto|bytes_acked|bytes_received|lastsnd|lastrcv):(\d{1,20})", rest))
            if "ino" not in fields or len(fields) == 1:
                raise ValueError("a connection lacks its inode or its figures: run ss with -i and -e")
            sent, received = int(fields.get("bytes_acked", 0)), int(fields.get("bytes_received", 0))
            quiet = min(int(fields.get("lastsnd", 0)), int(fields.get("lastrcv", 0))) // 60_000
            ends = (_bare(here), int(port), _bare(there), int(far_port))
            rows.append((int(fields["ino"]), *ends, sent, received, quiet))
    return rows


def _bare(address: str) -> str:
    """Return an address without its decoration: `[::ffff:192.0.2.1]%eno1` becomes 192.0.2.1."""
    bare = address.partition("%")[0].strip("[]")
    return bare.removeprefix("::ffff:") if "." in bare else bare


CONNECTIONS = Tool(
    "ss -Htine",
    parse_connections,
    mark=r"ESTAB\s+\d+\s+\d+\s+\S+:\d+\s+\S+:\d+\s.*\bino:\d",
    paste=InPaste(may_be_empty=True),
)
