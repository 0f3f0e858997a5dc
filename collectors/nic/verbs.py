"""What libibverbs itself sees in hostcheck's environment: by pyverbs, else by `ibv_devinfo -v`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.nic.queries.forbidden_nodes import FORBIDDEN_NODES
from hostcheck.collectors.nic.queries.verbs import LIMITS, VERBS
from hostcheck.collectors.nic.rdma_records import RdmaDevice, RdmaDevices
from hostcheck.collectors.sources.base import Output, Source

# These tables are keyed by the numbers in verbs.h.
_STATES = {1: "DOWN", 2: "INIT", 3: "ARMED", 4: "ACTIVE", 5: "ACTIVE_DEFER"}
_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_LANE_GBPS = {1: 2.5, 2: 5.0, 4: 10.0, 8: 10.0, 16: 14.0, 32: 25.0, 64: 50.0, 128: 100.0, 256: 200.0}
_NO_DEVICE = "No IB devices found"
_NOT_ASKED = Unknown("verbs", "no device can be opened")


class VerbsPort(NamedTuple):
    """One port as libibverbs sees it. A field is None if the answer left it out."""

    state: str | None = None
    lanes: int | None = None
    lane_gbps: float | None = None
    mtu: int | None = None
    max_mtu: int | None = None


class VerbsDevice(NamedTuple):
    ports: Mapping[int, VerbsPort]
    limits: Mapping[str, int]


class Verbs(NamedTuple):
    is_listed: Fact[Mapping[str, bool]]  # for each device that has a node which may be opened
    devices: Mapping[str, VerbsDevice]  # those that it opened
    warnings: tuple[str, ...] = ()  # in the library's own words
    library: str | None = None  # the file that answered, where that is known

    def active_mtu(self, device: str, port: int) -> Fact[int]:
        origin = f"verbs, active_mtu of {device}"
        mtu = self.devices[device].ports.get(port, VerbsPort()).mtu if device in self.devices else None
        return Known(mtu, origin) if mtu else Unknown(origin, "needs pyverbs or ibv_devinfo")


def read_active_mtus(source: Source, rdma: Fact[RdmaDevices]) -> Verbs:
    devices = [device for device in rdma.assuming(()) if not device.manages_planes]
    if not (external := [device for device in devices if not device.is_internal]):
        return Verbs(_NOT_ASKED, {})
    wanted = _openable(source, external)
    asked = source.query(VERBS, *wanted) if wanted else _NOT_ASKED
    answer = asked.map_json(lambda found: _from_pyverbs(found, wanted))
    if answer.known and (answer.value.is_listed.known or answer.value.devices):
        return answer.value
    from hostcheck.collectors.nic.tools.rdma_tools import IBV_DEVINFO

    # The tool opens every device, and a hang in pyverbs would only be met again.
    may_run = asked.absent and len(wanted) == len(devices)
    if source.live and not may_run:
        return Verbs(asked.map(lambda _: {}), {})
    ran = source.command(*IBV_DEVINFO.argv())
    # A text that was handed in may be of one device, and then says nothing of the others.
    described = ran.map(lambda output: _from_tool(output, [] if rdma.is_from_text else wanted))
    return described.value if described.known else Verbs(described.map(lambda _: {}), {})


def _from_pyverbs(answer: Any, wanted: Sequence[str]) -> Verbs:
    devices = {}
    for name, device in answer["devices"].items():
        limits = {key: int(device["limits"][key]) for key in LIMITS if key in device["limits"]}
        devices[name] = VerbsDevice(dict(enumerate(map(_port, device["ports"]), 1)), limits)
    is_listed: Fact[Mapping[str, bool]] = Unknown("pyverbs", "was not asked for its list")
    if answer["listed"] is not None:
        is_listed = Known({name: name in answer["listed"] for name in wanted}, "pyverbs")
    return Verbs(is_listed, devices, _warnings(answer["warnings"]), str(answer["library"] or "") or None)


def _port(fields: Any) -> VerbsPort:
    mtu, max_mtu = (128 << range(6)[fields[key]] if fields[key] else None for key in ("mtu", "max_mtu"))
    return VerbsPort(
        _STATES.get(fields["state"]), _LANES.get(fields["width"]), _LANE_GBPS.get(fields["speed"]), mtu, max_mtu
    )


def _from_tool(output: Output, wanted: Sequence[str]) -> Verbs:
    _, *parts = re.split(r"hca_id:[ \t]*(\S+)", output.text)
    devices = {name: _described_device(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}
    printed = f"{output.error}\n{output.text}"
    # It gives up at the first device that it cannot open.
    is_whole = _NO_DEVICE in printed or (output.status == 0 and devices and "Failed to" not in printed)
    is_listed = Known({name: name in devices for name in wanted}, "ibv_devinfo -v")
    return Verbs(is_listed if is_whole else Unknown(is_listed.origin, "it did not finish"), devices, _warnings(printed))


def _described_device(text: str) -> VerbsDevice:
    head, *parts = re.split(r"(?m)^[ \t]*port:[ \t]*(\d{1,4})", text)
    limits = {key: re.search(rf"\b{key}:\s+(0x[0-9a-f]{{1,16}}|\d{{1,20}})", head) for key in LIMITS}
    ports = {int(number): _described_port(part) for number, part in zip(parts[::2], parts[1::2], strict=True)}
    return VerbsDevice(ports, {key: int(match[1], 0) for key, match in limits.items() if match})


def _described_port(text: str) -> VerbsPort:
    def number(name: str) -> float:
        match = re.search(rf"\b{name}:\s+(\d{{1,5}}(?:\.\d)?)", text)
        return float(match[1]) if match else 0

    state = re.search(r"\bstate:\s+PORT_(\w+)", text)
    lanes, mtu, max_mtu = (int(number(name)) or None for name in ("active_width", "active_mtu", "max_mtu"))
    return VerbsPort(state[1] if state else None, lanes, number("active_speed") or None, mtu, max_mtu)


def _warnings(printed: str) -> tuple[str, ...]:
    lines = (line.strip()[:300] for line in printed.splitlines() if line.startswith("libibverbs:"))
    return tuple(dict.fromkeys(lines))


def _openable(source: Source, devices: Sequence[RdmaDevice]) -> list[str]:
    """Return the devices whose verbs nodes can be opened.

    libibverbs waits seconds for each node that it cannot open, and has ib_uverbs loaded where there are none.
    """
    nodes = source.listing("/dev/infiniband", lambda name: name.startswith("uverbs")).if_absent([])
    forbidden = source.query(FORBIDDEN_NODES).map_json(list).assuming([])

    def may_open(node: str | None) -> bool:
        if node is None:  # not known, so it is worth a try
            return True
        return bool(node) and node in nodes.assuming([node]) and node not in forbidden

    return [device.name for device in devices if may_open(device.verbs_node.or_none())]
