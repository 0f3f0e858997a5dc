"""Trust, PFC, buffers and global pause of a physical Ethernet port."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from hostcheck.collectors.fact import Cause, Fact, Unknown, first_known
from hostcheck.collectors.nic.drivers import Driver, driver_of
from hostcheck.collectors.nic.netdev import Netdevs, ethernet_ports
from hostcheck.collectors.nic.queries.dcb import DCB, SELECTOR_DSCP, SELECTOR_TCP_OR_UDP, SELECTOR_UDP
from hostcheck.collectors.nic.queries.ethtool import ETHTOOL
from hostcheck.collectors.nic.rdma_records import RdmaDevices
from hostcheck.collectors.nic.tools.dcb import DCB_APP, DCB_PFC
from hostcheck.collectors.nic.tools.ethtool import PAUSE
from hostcheck.collectors.nic.tools.mlnx_qos import MLNX_QOS
from hostcheck.collectors.nic.tools.nicctl import NICCTL_QOS
from hostcheck.collectors.sources.base import Source

T = TypeVar("T")
_ROCE_UDP_PORT = 4791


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


def read_qos(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Mapping[str, Qos]:
    """By physical netdev."""
    ports = ethernet_ports(rdma, netdevs)
    return {netdev.name: _read_port(source, netdev.name, driver_of(device.driver)) for device, _, netdev in ports}


def _read_port(source: Source, netdev: str, driver: Driver) -> Qos:
    answers: list[Fact[Any]] = [source.query(DCB, netdev)]
    if not answers[0].known:
        answers.append(source.stored(MLNX_QOS, netdev=netdev))
    if not answers[-1].known:
        answers += [source.stored(DCB_PFC, netdev=netdev), source.stored(DCB_APP, netdev=netdev)]
        if driver.uses_nicctl:
            answers.append(source.tool(NICCTL_QOS))

    def pick(key: str, convert: Callable[[Any], T]) -> Fact[T]:
        for answer in answers:
            if isinstance(fields := answer.or_none(), dict) and key in fields:
                return answer.map_json(lambda found: convert(found[key]))
        if answers[0].cause is Cause.NOT_SUPPORTED:
            return Unknown(answers[0].origin, "the NIC offers no DCB")
        return Unknown(answers[0].origin, answers[0].why or "the driver does not report it")

    dscp_priorities = pick("apps", _dscp_priorities)
    pause = first_known(source.query(ETHTOOL, "pause", netdev), lambda: source.stored(PAUSE, netdev=netdev))
    return Qos(
        # DCB has no trust attribute: any DSCP entry switches a port to trusting DSCP.
        trust=first_known(pick("trust", str), lambda: dscp_priorities.map(lambda table: "dscp" if table else "pcp")),
        dscp_priorities=dscp_priorities,
        roce_priority=pick("apps", _roce_priority),
        pfc=pick("pfc", lambda priorities: tuple(map(int, priorities))),
        buffers=pick("buffers", lambda sizes: tuple(int(sizes[priority]) for priority in range(8))),
        is_firmware_managed=pick("firmware_managed", bool),
        pause=pause.map_json(lambda state: Pause(bool(state["rx"]), bool(state["tx"]), bool(state["autoneg"]))),
    )


def _dscp_priorities(apps: list[list[int]]) -> Mapping[int, int]:
    """A DSCP that is listed with two priorities is left out: which one holds is up to the driver."""
    listed: dict[int, set[int]] = {}
    for selector, priority, dscp in apps:
        if selector == SELECTOR_DSCP:
            listed.setdefault(int(dscp), set()).add(range(8)[priority])
    return {dscp: min(priorities) for dscp, priorities in listed.items() if len(priorities) == 1}


def _roce_priority(apps: list[list[int]]) -> int | None:
    by_port = (SELECTOR_UDP, SELECTOR_TCP_OR_UDP)
    return next(
        (range(8)[prio] for selector, prio, port in apps if selector in by_port and port == _ROCE_UDP_PORT), None
    )
