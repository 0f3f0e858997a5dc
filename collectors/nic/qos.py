"""Trust, PFC, buffers and global pause of a physical Ethernet port."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hostcheck.collectors.fact import Cause, Fact, Unknown, first_known
from hostcheck.collectors.nic.card_answers import answer_for
from hostcheck.collectors.nic.drivers import Driver, driver_of
from hostcheck.collectors.nic.netdev import Netdev, Netdevs, ethernet_ports
from hostcheck.collectors.nic.qos_commands import ROCE_UDP_PORT
from hostcheck.collectors.nic.queries.dcb import DCB, SELECTOR_DSCP, SELECTOR_TCP_OR_UDP, SELECTOR_UDP
from hostcheck.collectors.nic.queries.ethtool import ETHTOOL
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.nic.tools.dcb import DCB_APP, DCB_PFC
from hostcheck.collectors.nic.tools.ethtool import PAUSE
from hostcheck.collectors.nic.tools.mlnx_qos import MLNX_QOS
from hostcheck.collectors.sources.base import Source

T = TypeVar("T")
Apps = Sequence[Sequence[int]]  # selector, priority and number


class Pause(NamedTuple):
    rx: bool
    tx: bool
    is_negotiated: bool

    @property
    def is_on(self) -> bool:
        return self.rx or self.tx

    def __str__(self) -> str:
        return f"rx {'on' if self.rx else 'off'}, tx {'on' if self.tx else 'off'}"


class Qos(NamedTuple):
    trust: Fact[str]  # "dscp" or "pcp"
    dscp_priorities: Fact[Mapping[int, int]]  # a DSCP that is not listed keeps the firmware's mapping
    roce_priority: Fact[int | None]  # set for RoCE's UDP port as a whole, as Broadcom does
    pfc: Fact[tuple[int, ...]]  # the priorities that have it
    buffers: Fact[tuple[int, ...]]  # bytes, by priority
    is_firmware_managed: Fact[bool]
    pause: Fact[Pause]
    peer_pfc: Fact[tuple[int, ...]]  # the switch's, where the NIC runs DCBX and its driver passes that on
    peer_apps: Fact[Apps]
    tool_ports: tuple[str, ...] = ()  # the port, as the vendor's tool names it


def read_qos(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Mapping[str, Qos]:
    """Return the QoS settings by physical netdev."""
    drivers = {netdev.name: driver_of(device.driver) for device, _, netdev in ethernet_ports(rdma, netdevs)}
    return {name: _read_port(source, netdevs[name], driver) for name, driver in drivers.items()}


def _read_port(source: Source, port: Netdev, driver: Driver) -> Qos:
    netdev = port.name
    answers: list[Fact[Any]] = [source.query(DCB, netdev)]
    if not answers[0].known:
        answers.append(source.stored(MLNX_QOS, netdev=netdev))
    if not answers[-1].known:
        answers += [source.stored(DCB_PFC, netdev=netdev), source.stored(DCB_APP, netdev=netdev)]
    if driver.qos_tool:
        answers.insert(0, answer_for(source.tool(driver.qos_tool), port.places))

    def pick(key: str, convert: Callable[[Any], T]) -> Fact[T]:
        for answer in answers:
            if isinstance(fields := answer.or_none(), dict) and key in fields:
                return answer.map_json(lambda found: convert(found[key]))
        if answers[0].cause is Cause.NOT_SUPPORTED:
            return Unknown(answers[0].origin, "the NIC offers no DCB")
        return Unknown(answers[0].origin, answers[0].why or "the driver does not report it")

    stated, dscp_priorities = pick("trust", str), pick("apps", dscp_priorities_in)
    return Qos(
        trust=stated if stated.known else _trust(dscp_priorities, driver),
        dscp_priorities=dscp_priorities,
        roce_priority=pick("apps", roce_priority_in),
        pfc=pick("pfc", lambda priorities: tuple(map(int, priorities))),
        buffers=pick("buffers", lambda sizes: tuple(int(sizes[priority]) for priority in range(8))),
        is_firmware_managed=pick("firmware_managed", bool),
        pause=_read_pause(source, netdev, driver),
        peer_pfc=pick("peer_pfc", lambda priorities: tuple(map(int, priorities))),
        peer_apps=pick("peer_apps", lambda apps: [(int(kind), range(8)[prio], int(what)) for kind, prio, what in apps]),
        tool_ports=pick("tool_ports", tuple).assuming(()),
    )


def _trust(table: Fact[Mapping[int, int]], driver: Driver) -> Fact[str]:
    """Return whether a port trusts DSCP or PCP.

    DCB has no trust attribute: any DSCP entry switches a port to trusting DSCP.
    """
    if table.known and not table.value and not driver.empty_table_means_pcp:
        return Unknown(table.origin, "the NIC does not show how it gives RoCE a priority")
    return table.map(lambda entries: "dscp" if entries else "pcp")


def _read_pause(source: Source, netdev: str, driver: Driver) -> Fact[Pause]:
    answer = first_known(source.query(ETHTOOL, "pause", netdev), lambda: source.stored(PAUSE, netdev=netdev))
    pause = answer.map_json(lambda state: Pause(bool(state["rx"]), bool(state["tx"]), bool(state["autoneg"])))
    if driver.shows_pfc_as_pause and pause.known and pause.value.is_on:
        return Unknown(pause.origin, Cause.EITHER_PAUSE)
    return pause


def dscp_priorities_in(apps: Apps) -> Mapping[int, int]:
    """Return each DSCP's priority. A DSCP with two priorities is left out, because the driver chooses which applies."""
    listed: dict[int, set[int]] = {}
    for selector, priority, dscp in apps:
        if selector == SELECTOR_DSCP:
            listed.setdefault(int(dscp), set()).add(range(8)[priority])
    return {dscp: min(priorities) for dscp, priorities in listed.items() if len(priorities) == 1}


def roce_priority_in(apps: Apps) -> int | None:
    by_port = (SELECTOR_UDP, SELECTOR_TCP_OR_UDP)
    return next(
        (range(8)[prio] for selector, prio, port in apps if selector in by_port and port == ROCE_UDP_PORT), None
    )
