"""`ibdev2netdev`, with or without `-v`.

mlx5_0 port 1 ==> ens1np0 (Up)
0000:4b:00.0 mlx5_2 (MT4129 - MCX75310AAS-NEAT) ConnectX-7 fw 28.41.1000 port 1 (ACTIVE) ==> ib0 (Down)

The last word is the state of the interface. An IPoIB interface is often left down while its port works.
"""

import re

from hostcheck.collectors.fact import Fact, Known
from hostcheck.collectors.nic.drivers import family_of
from hostcheck.collectors.nic.rdma_records import ETHERNET, INFINIBAND, NOT_GIVEN, RdmaDevice, RdmaDevices, RdmaPort
from hostcheck.collectors.sources.tool import InPaste, Tool

_ROW = (
    r"(?:(?P<bdf>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) )?(?P<name>[\w.-]+) "
    r"(?:\((?P<chip>\S+) -.{0,300} fw (?P<firmware>\S+) )?port (?P<port>\d{1,4}) "
    r"(?:\((?P<state>[A-Z_]+) ?\) )?==> (?P<netdev>\S+) \((?P<link>\w+)\)"
)
_PORT_STATES = ("DOWN", "INIT", "ARMED", "ACTIVE")


def parse_ibdev2netdev(text: str) -> RdmaDevices:
    """Return the listed devices. Raises ValueError if a row is damaged, or there is none."""
    rows: dict[str, dict[int, list[re.Match[str]]]] = {}
    for line in (" ".join(line.split()) for line in text.splitlines() if "==>" in line):
        if not (row := re.match(_ROW, line)):
            raise ValueError(f"this row is cut short or damaged: {line[:80]!a}")
        rows.setdefault(row["name"], {}).setdefault(int(row["port"]), []).append(row)
    if not rows:
        raise ValueError("it lists no RDMA device")
    return tuple(_device(name, ports) for name, ports in rows.items())


def _device(name: str, ports: dict[int, list[re.Match[str]]]) -> RdmaDevice:
    origin, row = f"ibdev2netdev, {name}", next(iter(ports.values()))[0]
    return RdmaDevice(
        name,
        tuple(_port(number, rows, origin) for number, rows in ports.items()),
        bdf=row["bdf"],
        driver=family_of(name, None),
        board=_given(row["chip"], origin),
        firmware=_given(row["firmware"], origin),
    )


def _port(number: int, rows: list[re.Match[str]], origin: str) -> RdmaPort:
    """Build a port from its rows, one for each interface, such as a VLAN.

    The port's own interface has the shortest name.
    """
    netdev = min((row["netdev"] for row in rows), key=len)
    layer = INFINIBAND if netdev.startswith("ib") else ETHERNET if netdev.startswith(("en", "eth")) else None
    state = None
    if rows[0]["state"] in _PORT_STATES:
        state = rows[0]["state"]
    elif any(row["link"] == "Up" for row in rows):
        state = "ACTIVE"
    elif layer != INFINIBAND and rows[0]["link"] == "Down":
        state = "DOWN"
    return RdmaPort(number, state=_given(state, origin), link_layer=_given(layer, origin), netdev=netdev)


def _given(value: str | None, origin: str) -> Fact[str]:
    return Known(value, origin) if value else NOT_GIVEN


IBDEV2NETDEV = Tool(
    "ibdev2netdev",
    parse_ibdev2netdev,
    mark=r"[\w.:-]+\s(?:.{0,400}\s)?port\s+\d+\s+(?:\([A-Z_ ]+\)\s+)?==>",
    paste=InPaste(adds_up=True, only_marked=True, rail_interfaces=r"==>\s+(\S+)"),
    secrets={"serial": r"\(MT\d+ - (MT\w+)"},  # older releases print the serial number in the place of the part number
)
