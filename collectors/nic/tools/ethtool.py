"""`ethtool -a` and `ethtool -S`, read into the terms of the ioctl's answers."""

import re

from hostcheck.collectors.nic import counter_names
from hostcheck.collectors.sources.tool import InPaste, Tool


def parse_pause(text: str) -> dict[str, int]:
    rows = (line.partition(":") for line in text.splitlines())
    fields = {name.strip(): value.strip() for name, _, value in rows}
    names = {"autoneg": "Autonegotiate", "rx": "RX", "tx": "TX"}
    return {key: ("off", "on").index(fields[name]) for key, name in names.items()}


def parse_statistics(text: str) -> dict[str, str]:
    """Return the known counters. Values stay text, so that one bad line loses only one counter."""
    if ": " not in text:
        raise ValueError("no counter")
    # Nearly all lines are per queue, as rx12_bytes is, and the pattern passes over those.
    rows = re.findall(r"\n(?![ \t]*(?:[rt]x|ch)\d)[ \t]*([\w.]+):(.*)", "\n" + text)
    return {name: value for name, value in rows if name in counter_names.ETHTOOL}


PAUSE = Tool(
    "ethtool -a {netdev}",
    parse_pause,
    mark=r"Pause parameters for \S+:|Cannot get device pause settings|(?:Autonegotiate|[RT]X(?: negotiated)?):\s+o[nf]",
    paste=InPaste(
        once="Pause parameters",
        only_marked=True,
        command_line=r"ethtool\s+(?:-a|--show-pause)\s+",
        own_interface=r"for ([\w.-]+):",
        tolerates_damage=True,
    ),
    sos=("networking/ethtool_-a_{netdev}",),
)
STATISTICS = Tool(
    "ethtool -S {netdev}",
    parse_statistics,
    # ibv_devinfo has one line that looks like a counter.
    mark=r"NIC statistics:|(?=(?!rx_pad_end)(?:\S+ |\w+_)?[rt]x_)(?:\[\d+\]: +)?[\w.-]+: *\d+$",
    paste=InPaste(once="NIC statistics:", command_line=r"ethtool\s+(?:-S|--statistics)\s+", tolerates_damage=True),
    sos=("networking/ethtool_-S_{netdev}",),
)
