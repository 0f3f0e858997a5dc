"""RDMA devices, from the text of `ibv_devinfo`, `ibstat`, `ibstatus`, `rdma link` and `show_gids`."""

import ipaddress
import itertools
import json
import re
from collections.abc import Iterable, Mapping

from hostcheck.collectors.fact import BAD_JSON, Fact, Known
from hostcheck.collectors.nic.drivers import family_of
from hostcheck.collectors.nic.rdma_records import (
    NOT_GIVEN,
    ROCE_V1,
    ROCE_V2,
    Gid,
    RdmaDevice,
    RdmaDevices,
    RdmaPort,
    by_name,
)
from hostcheck.collectors.sources.tool import InPaste, Tool

_UNNAMED = "nic"  # the device of an excerpt that names none
_STATES = {
    "down": "DOWN",
    "init": "INIT",
    "initializing": "INIT",
    "armed": "ARMED",
    "active": "ACTIVE",
    "activedefer": "ACTIVE",
}
_PHYSICAL_STATES = ("Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp", "LinkErrorRecovery")
_LINK_LAYERS = {"ib": "InfiniBand", "infiniband": "InfiniBand", "ethernet": "Ethernet"}


def parse_ibv_devinfo(text: str) -> RdmaDevices:
    devices = []
    for name, body in _sections(r"hca_id:[ \t]*(\S+)", text) or [(_UNNAMED, text)]:
        origin = f"ibv_devinfo -v, {name}"
        ports = [
            _verbs_port(int(n), part, origin) for n, part in _sections(r"port:[ \t]*(\d{1,4})", body) or [("1", body)]
        ]
        if not all(port.state.known or port.physical_state.known for port in ports):
            raise ValueError(f"it is cut short: {name} has no port state")
        board, firmware = _field("board_id", body, origin), _field("fw_ver", body, origin)
        devices.append(RdmaDevice(name, tuple(ports), driver=family_of(name, None), board=board, firmware=firmware))
    return _distinct(devices)


def _verbs_port(number: int, text: str, origin: str) -> RdmaPort:
    gids = {
        int(index): _gid(address, version)
        for index, address, version in re.findall(r"GID\[ *(\d{1,5})\]:\s*([0-9a-f:.]+)(?:, RoCE (v[12]))?", text)
    }
    lanes = _field("active_width", text, origin).map(lambda width: int(width.partition("X")[0]))
    return RdmaPort(
        number,
        state=_field("state", text, origin).map(_state),
        physical_state=_field("phys_state", text, origin).map(_physical_state),
        link_layer=_field("link_layer", text, origin).map(_link_layer),
        gbps=_field("active_speed", text, origin).map(lambda speed: _rate(speed) * lanes.value),
        gids=_in_use(gids, origin) if gids or _field("phys_state", text, origin).known else NOT_GIVEN,
        mtu=_field("active_mtu", text, origin).map(int),
    )


def parse_ibstat(text: str) -> RdmaDevices:
    devices = []
    for name, body in _sections(r"CA '([^'\s]+)'", text):
        origin = f"ibstat {name}"
        ports = tuple(
            RdmaPort(
                int(number),
                state=_field("State", part, origin).map(_state),
                physical_state=_field("Physical state", part, origin).map(_physical_state),
                link_layer=_field("Link layer", part, origin).map(_link_layer),
                gbps=_field("Rate", part, origin).map(_rate),
            )
            for number, part in _sections(r"Port (\d{1,4}):", body)
        )
        if not ports or not all(port.state.known for port in ports):
            raise ValueError(f"it is cut short: {name} has no port state")
        # ibstat shows no board, so the CA type, which names the chip, is used instead.
        board, firmware = _field("CA type", body, origin), _field("Firmware version", body, origin)
        devices.append(RdmaDevice(name, ports, driver=family_of(name, None), board=board, firmware=firmware))
    return _distinct(devices)


def parse_ibstatus(text: str) -> RdmaDevices:
    ports: dict[str, list[RdmaPort]] = {}
    for heading, body in _sections(r"Infiniband device ('[^'\s]+' port \d{1,4}) status:", text):
        _, name, number = heading.split("'")
        origin = f"ibstatus {name}"
        body = re.sub(r"(state:[ \t]*)\d+: ", r"\1", body)  # as in sysfs, each state has its number
        port = RdmaPort(
            int(number.split()[1]),
            state=_field("state", body, origin).map(_state),
            physical_state=_field("phys state", body, origin).map(_physical_state),
            link_layer=_field("link_layer", body, origin).map(_link_layer),
            gbps=_field("rate", body, origin).map(_rate) if "Gb/sec" in body else NOT_GIVEN,
        )
        if not port.state.known:
            raise ValueError(f"it is cut short: {name} has no port state")
        ports.setdefault(name, []).append(port)
    return _devices_of(ports)


def parse_rdma_link(text: str) -> RdmaDevices:
    rows = re.findall(r"(?m)^[ \t]*(?:link|\d+/\d+:)[ \t]+([^\s/]+)/(\d{1,4}):?[ \t](.*)", text)
    return _linked_devices((name, int(number), dict(itertools.pairwise(rest.split()))) for name, number, rest in rows)


def parse_rdma_link_json(text: str) -> RdmaDevices:
    try:
        links = [_json_link(link) for link in json.loads(text)]
    except (*BAD_JSON, RecursionError):
        raise ValueError("it is not a list of links, each with a device's name and a port's number") from None
    return _linked_devices(links)


def _json_link(link: Mapping[str, object]) -> tuple[str, int, Mapping[str, str]]:
    fields = {key: str(value) for key, value in link.items() if value is not None}
    if not (name := re.fullmatch(r"([\w.:-]+)(?:/\d+)?", fields["ifname"])):
        raise ValueError(fields["ifname"])
    return name[1], int(fields["port"]), fields


def _linked_devices(links: Iterable[tuple[str, int, Mapping[str, str]]]) -> RdmaDevices:
    ports: dict[str, list[RdmaPort]] = {}
    for name, number, fields in links:
        origin = f"rdma link show {name}/{number}"
        after: dict[str, Fact[str]] = {key: Known(word, origin) for key, word in fields.items()}
        if "physical_state" in after:
            # Only InfiniBand ports have a LID, and only Ethernet ports a netdev without one.
            layer = "InfiniBand" if "lid" in after else "Ethernet" if "netdev" in after else None
            port = RdmaPort(
                number,
                state=after.get("state", NOT_GIVEN).map(_state),
                physical_state=after["physical_state"].map(_physical_state),
                link_layer=Known(layer, origin) if layer else NOT_GIVEN,
                netdev=after.get("netdev", NOT_GIVEN).or_none(),
            )
            ports.setdefault(name, []).append(port)
    return _devices_of(ports)


def _devices_of(ports: Mapping[str, list[RdmaPort]]) -> RdmaDevices:
    return _distinct(RdmaDevice(name, tuple(found), driver=family_of(name, None)) for name, found in ports.items())


def parse_show_gids(text: str) -> RdmaDevices:
    row = r"(?m)^[ \t]*(\S+)[ \t]+(\d{1,4})[ \t]+(\d{1,5})[ \t]+((?:[0-9a-f]{4}:){7}[0-9a-f]{4})\b(.*)"
    tables: dict[str, dict[int, dict[int, Gid]]] = {}
    rows = re.findall(row, text)
    for name, number, index, address, rest in rows:
        version, netdev = [*(word for word in rest.split() if not re.fullmatch(r"[\d.]+", word)), None, None][:2]
        table = tables.setdefault(name, {}).setdefault(int(number), {})
        if int(index) in table:
            raise ValueError(f"GID {index} of {name} is listed twice")
        table[int(index)] = _gid(address, version)._replace(netdev=netdev)
    devices = []
    for name, by_port in tables.items():
        ports = tuple(_port_of_gids(*port, name) for port in by_port.items())
        devices.append(RdmaDevice(name, ports, driver=family_of(name, None)))
    return _distinct(devices)


def _port_of_gids(number: int, gids: Mapping[int, Gid], device: str) -> RdmaPort:
    origin = f"show_gids {device}"
    netdev = gids[min(gids)].netdev
    is_roce = any(gid.type == ROCE_V2 for gid in gids.values())
    layer = Known("Ethernet", origin) if is_roce else NOT_GIVEN
    return RdmaPort(number, link_layer=layer, gids=_in_use(gids, origin), netdev=netdev)


def _sections(heading: str, text: str) -> list[tuple[str, str]]:
    parts = re.split(rf"(?m)^[ \t]*{heading}", text)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def _field(label: str, text: str, origin: str) -> Fact[str]:
    match = re.search(rf"(?m)^[ \t]*{label}:[ \t]*(\S+)", text)
    return Known(match[1], origin) if match else NOT_GIVEN


def _distinct(found: Iterable[RdmaDevice]) -> RdmaDevices:
    devices = tuple(found)
    if not devices:
        raise ValueError("it lists no RDMA device")
    for versions in by_name(devices):
        if len(versions) > 1 or len(by_name(versions[0].ports)) < len(versions[0].ports):
            raise ValueError(f"{versions[0].name} is listed twice")
    return devices


def _plain(word: str) -> str:
    return word.replace("_", "").lower()


def _state(word: str) -> str:
    return _STATES[_plain(word.removeprefix("PORT_"))]


def _physical_state(word: str) -> str:
    """Return a port's physical state as sysfs spells it."""
    return next((state for state in _PHYSICAL_STATES if state.lower() == _plain(word)), word)


def _link_layer(word: str) -> str:
    return _LINK_LAYERS.get(word.lower(), "Unknown")


def _rate(word: str) -> float:
    if not 0 < (gbps := float(word)) < 1e6:
        raise ValueError(word)
    return gbps


def _gid(address: str, version: str | None) -> Gid:
    return Gid(ipaddress.IPv6Address(address).packed, {"v1": ROCE_V1, "v2": ROCE_V2}.get(version or ""))


def _in_use(gids: Mapping[int, Gid], origin: str) -> Fact[Mapping[int, Gid]]:
    return Known({index: gid for index, gid in gids.items() if any(gid.address[8:])}, origin)


_RAIL_INTERFACES = r"\s(?:netdev|v[12])[ \t]+([\w.-]+)"
IBV_DEVINFO = Tool(
    "ibv_devinfo -v",
    parse_ibv_devinfo,
    mark=r"hca_id:\s|port:\s+\d+$|state:\s+PORT_|phys_state:\s+[A-Z]|GID\[ *\d+\]:",
    paste=InPaste(adds_up=True, body=r"\s|[a-z_]+:\s"),
    sos=("infiniband/ibv_devinfo_-v",),
)
IBSTAT = Tool(
    "ibstat",
    parse_ibstat,
    mark=r"CA '\S+'",
    paste=InPaste(
        adds_up=True,
        body=r"\s*(?:CA type|Number of ports|\w+ version|[\w ]+ GUID|Port \d+|State|Physical state|Rate|\w+ lid|LMC"
        r"|Capability mask|Link layer):",
    ),
    sos=("infiniband/ibstat",),
)
IBSTATUS = Tool(
    "ibstatus",
    parse_ibstatus,
    mark=r"Infiniband device '\S+' port \d",
    paste=InPaste(adds_up=True, body=r"\s*(?:default gid|base lid|sm lid|state|phys state|rate|link_layer):"),
    sos=("infiniband/ibstatus",),
)
RDMA_LINK_JSON = Tool(
    "rdma link -j",
    parse_rdma_link_json,
    paste=InPaste(
        json_mark=r'"physical_state"\s*:|\[\s*\{\s*"ifindex":\s*\d+,\s*"ifname":\s*"[^"]*",\s*"port"',
        rail_interfaces=r'"netdev"\s*:\s*"([\w.-]+)"',
    ),
)
RDMA_LINK = Tool(
    "rdma link",
    parse_rdma_link,
    mark=r"(?:link|\d+/\d+:)\s+\S+/\d+:?\s(?!\s*lqpn\s).*\bstate\s",
    paste=InPaste(adds_up=True, rail_interfaces=_RAIL_INTERFACES, body=r"\s+(?:caps:|netdev)"),
    sos=("infiniband/rdma_link_show",),
)
SHOW_GIDS = Tool(
    "show_gids",
    parse_show_gids,
    mark=r"\S+\s+\d+\s+\d+\s+(?:[0-9a-f]{4}:){7}",
    paste=InPaste(adds_up=True, rail_interfaces=_RAIL_INTERFACES, heading="INDEX", body=r"\s*(?:n_gids_found|DEV\s)"),
)
