"""The lossless chain of each physical RoCE port: traffic class, DSCP, trust, priority, PFC, buffer, ECN."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.congestion import Congestion
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.qos import Qos
from hostcheck.collectors.nic.qos_commands import QosChange
from hostcheck.rules.finding import Ref, Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.steps import Stage, Step, change_link
from hostcheck.rules.views.fabric.rails import Rail, Rails, each_roce_rail, is_tagged
from hostcheck.rules.views.fabric.switch_side import SwitchSide, switch_side
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.transports.uses import LibraryUses

USUAL_PRIORITY = 3
SET_BY_SWITCH = "The NIC's firmware takes its QoS from the switch by DCBX, so set PFC and RoCE's priority on {}."
NOT_SET_ON_HOST = "no traffic class is set on the host"


class TrafficFlow(NamedTuple):
    """RDMA traffic from one setup, followed to its priority."""

    setup: NcclSetup
    traffic_class: Fact[int]
    priority: Fact[int]
    is_forced: bool  # by the NIC, whatever the job sets
    goes_by: Literal["dscp", "udp-port", "no-tag", "service-level"] | None = None  # what gives the priority
    is_left_to_jobs: bool = False  # the priority hangs on a setting that the host does not have


class RocePort(NamedTuple):
    """A physical Ethernet port that carries a rail's RoCE traffic. A bonded rail has several."""

    rail: Rail
    netdev: str
    qos: Qos
    congestion: Congestion
    flows: tuple[TrafficFlow, ...]  # the host's own first
    has_mlnx_qos: bool
    switch: SwitchSide

    @property
    def ids(self) -> tuple[str, ...]:
        return self.rail.ids

    @property
    def refs(self) -> tuple[Ref, ...]:
        member = [Ref("topic", self.netdev)] if len(self.rail.members) > 1 else []
        return (*self.rail.refs, *member)

    @property
    def priorities(self) -> list[int]:
        """The priorities that RDMA traffic is known to use, or else those that are prepared for it."""
        taken = {flow.priority.value for flow in self.flows if flow.priority.known}
        return sorted(taken) or list(self.qos.pfc.assuming(()))

    @property
    def protected_priority(self) -> int | None:
        """The priority on which the host's own RoCE traffic has PFC, or should have it."""
        own = self.qos.pfc.assuming(())
        if (taken := self.flows[0].priority).known:
            return taken.value if taken.value in own else None
        return next((each for each in (self.switch_priority, USUAL_PRIORITY, *own) if each in own), None)

    @property
    def switch_priority(self) -> int | None:
        """The priority on which the switch protects RoCE, if it advertises one."""
        theirs = self.switch.pfc.value if self.switch.has_spoken else ()
        if self.switch.roce_priority is not None:
            return self.switch.roce_priority if self.switch.roce_priority in theirs else None
        flow = self.flows[0]
        likely = (self.priority_at_switch(flow), flow.priority.or_none(), USUAL_PRIORITY, *self.qos.pfc.assuming(()))
        return next((each for each in (*likely, *theirs) if each in theirs), None)

    @property
    def is_lossy_at_both_ends(self) -> bool:
        return self.qos.pfc.or_none() == () and self.switch.has_spoken and self.switch_priority is None

    def priority_at_switch(self, flow: TrafficFlow) -> int | None:
        """Return the flow's priority at the switch: as advertised for its DSCP or for RoCE, else the default."""
        traffic_class = flow.traffic_class.or_none()
        if traffic_class is not None and traffic_class >> 2 in self.switch.dscp_priorities:
            return self.switch.dscp_priorities[traffic_class >> 2]
        if self.switch.roce_priority is not None or traffic_class is None:
            return self.switch.roce_priority
        return traffic_class >> 5

    def protecting_setting(self, flow: TrafficFlow | None = None) -> Fact[tuple[str, int]]:
        """Return the variable, and its value, that puts a flow (by default the host's own) on a priority with PFC."""
        names = (flow or self.flows[0]).setup.variables

        def setting(protected: tuple[int, ...]) -> tuple[str, int]:
            liked = USUAL_PRIORITY if self.switch_priority is None else self.switch_priority
            priority = next(each for each in (liked, USUAL_PRIORITY, protected[0]) if each in protected)
            if self.qos.trust.value == "pcp":
                return names.service_level, priority
            if self.flows[0].priority.or_none() in protected and self.flows[0].traffic_class.or_none():
                return names.traffic_class, self.flows[0].traffic_class.value
            table = self.qos.dscp_priorities.assuming({})
            classes = [dscp << 2 | 2 for dscp, mapped in table.items() if mapped == priority]
            usual = class_for(priority)
            return names.traffic_class, usual if usual in classes or not classes else classes[0]

        return self.qos.pfc.map(setting)

    @property
    def is_set_by_switch(self) -> bool:
        """The firmware takes its QoS from the switch, and the driver refuses any change."""
        return driver_of(self.rail.device.driver).firmware_locks_qos and self.qos.is_firmware_managed.assuming(False)

    @property
    def was_never_classified(self) -> bool:
        """True if the NIC was never set to classify traffic by DSCP."""
        if self.qos.trust.known:
            return self.qos.trust.value == "pcp"
        if self.qos.is_firmware_managed.or_none():  # the text of `dcb` does not say
            require(self.qos.trust)
        return not self.qos.dscp_priorities.value

    def commands(
        self,
        *,
        pfc: Iterable[int] = (),
        dscp: tuple[int, int] | None = None,
        ends_pause: bool = False,
        ends_pfc: bool = False,
    ) -> list[Step]:
        """Return the commands that make these changes, with the tools of this NIC's vendor."""
        if self.is_set_by_switch and (pfc or dscp or ends_pfc):
            return []
        change = QosChange(
            self.netdev,
            tuple(sorted(set(pfc))),
            dscp,
            ends_pause,
            ends_pfc,
            pfc_before=self.qos.pfc.assuming(()),
            trusts_dscp=self.qos.trust.or_none() == "dscp",
            has_mlnx_qos=self.has_mlnx_qos,
            tool_ports=self.qos.tool_ports,
        )
        commands = driver_of(self.rail.device.driver).set_qos(change)
        return [change_link(Stage.QOS, self.netdev, *argv) for argv in commands]

    def dscp_for(self, priority: int, siblings: Iterable["RocePort"] = ()) -> tuple[int, int]:
        """Return the DSCP table entry that puts RoCE on a priority, from the host's class or the other rails."""
        if traffic_class := self.flows[0].traffic_class.or_none():
            return traffic_class >> 2, priority
        tables = [each.qos.dscp_priorities.assuming({}) for each in siblings]
        theirs = sorted(dscp for table in tables for dscp, mapped in table.items() if mapped == priority)
        default = class_for(priority) >> 2
        return (default if default in theirs or not theirs else theirs[0]), priority

    def protecting_commands(self, priorities: Sequence[int], siblings: Iterable["RocePort"]) -> list[Step]:
        """Return all commands that are needed to protect RoCE with PFC instead of global pause."""
        table = self.qos.dscp_priorities
        is_unmapped = self.qos.trust.or_none() == "pcp" or (table.known and priorities[0] not in table.value.values())
        return self.commands(
            pfc=priorities,
            dscp=self.dscp_for(priorities[0], siblings) if is_unmapped else None,
            ends_pause=self.qos.pause.known and self.qos.pause.value.is_on,
        )

    def __str__(self) -> str:
        return f"{self.rail} ({self.netdev})" if len(self.rail.members) > 1 else str(self.rail)


def class_for(priority: int) -> int:
    """A traffic class that the default table maps to this priority, with ECN on: 106 for priority 3."""
    return (priority * 8 + 2) << 2 | 2


def pfc_line(port: RocePort) -> str:
    return f"{port.qos.pfc.origin}: PFC on {spoken(port.qos.pfc.value)}"


def spoken(priorities: Iterable[int]) -> str:
    listed = list(map(str, priorities))
    return f"priorit{'y' if len(listed) == 1 else 'ies'} {', '.join(listed)}" if listed else "no priority"


class RocePorts(NamedTuple):
    """The physical ports of all active RoCE rails."""

    all: tuple[RocePort, ...]
    siblings: tuple[RocePort, ...]  # to compare a port with: each once, however many virtual functions it has

    @property
    def with_pfc(self) -> list[RocePort]:
        return [port for port in self.siblings if port.qos.pfc.or_none()]


@view
def roce_ports(host: Host, rails: Rails, setups: NcclSetups, uses: LibraryUses) -> RocePorts:
    found = tuple(port for rail in rails.roce for port in _ports_of(rail, host, setups, uses))
    first: dict[str, RocePort] = {}
    for port in found:
        first.setdefault(port.netdev, port)
    return RocePorts(found, tuple(first.values()))


def _ports_of(rail: Rail, host: Host, setups: NcclSetups, uses: LibraryUses) -> Iterator[RocePort]:
    users = [*setups.all, *(use.setup for use in uses.on_rdma if rail.nic in use.choice.nics)]
    for name in (member.name for member in rail.members):
        qos, congestion = host.qos.get(name), host.congestion.get((rail.device.name, name))
        if qos and congestion:
            flows = tuple(_flow(setup, rail, qos, congestion, host) for setup in users)
            yield RocePort(rail, name, qos, congestion, flows, host.system.has_mlnx_qos, switch_side(host, name, qos))


class _LeftToJobs(Unseen):
    pass


def _flow(setup: NcclSetup, rail: Rail, qos: Qos, congestion: Congestion, host: Host) -> TrafficFlow:
    try:
        chosen = _traffic_class(setup, congestion)
    except Unseen as unseen:
        chosen = unseen.fact
    flow = TrafficFlow(setup, chosen, chosen, congestion.forced_class.or_none() is not None)
    try:
        return _with_priority(flow, rail, qos, congestion, host)
    except Unseen as unseen:
        return flow._replace(priority=unseen.fact, is_left_to_jobs=isinstance(unseen, _LeftToJobs))


def _setting(setup: NcclSetup, name: str, default: int = 0) -> Fact[int]:
    if setup.settings.text(name) is not None:
        return Known(setup.settings.integer(name, 0) & 0xFF, str(setup.settings.values[name]))
    if not setup.is_job:
        raise _LeftToJobs(name, NOT_SET_ON_HOST)
    return Known(default, f"{name} is not set")


def _traffic_class(setup: NcclSetup, congestion: Congestion) -> Fact[int]:
    if (forced := congestion.forced_class.value) is not None:
        return Known(forced, f"Global tclass={forced} ({congestion.forced_class.origin})")
    if congestion.has_class_rules:
        raise Unseen(congestion.forced_class.origin, "the traffic class depends on the peer's address")
    return _setting(setup, setup.variables.traffic_class, setup.environment.library.default_class)


def _with_priority(flow: TrafficFlow, rail: Rail, qos: Qos, congestion: Congestion, host: Host) -> TrafficFlow:
    if qos.trust.or_none() == "dscp":
        chosen = _traffic_class(flow.setup, congestion).value
        if (mapped := qos.dscp_priorities.value.get(chosen >> 2)) is not None:
            how = f"class {chosen} is DSCP {chosen >> 2}, which the NIC maps to priority {mapped}"
            return flow._replace(priority=Known(mapped, how), goes_by="dscp")
    # Where the table has a DSCP of its own for RoCE, nothing says what the NIC does with another.
    fixed = qos.roce_priority.or_none()
    if fixed is not None and fixed not in qos.dscp_priorities.assuming({}).values():
        how = f"the NIC maps RoCE's UDP port to priority {fixed}"
        return flow._replace(priority=Known(fixed, how), goes_by="udp-port")
    if qos.trust.value == "dscp":
        raise Unseen(qos.dscp_priorities.origin, "the DSCP is not in the NIC's table")
    if not _sends_tagged(flow.setup, rail, host):
        how = "the NIC trusts PCP, and untagged frames have priority 0"
        return flow._replace(priority=Known(0, how), goes_by="no-tag")
    level = _setting(flow.setup, flow.setup.variables.service_level)
    how = f"the NIC trusts PCP, which follows the service level: {level.origin}"
    return flow._replace(priority=Known(level.value & 7, how), goes_by="service-level")


def _sends_tagged(setup: NcclSetup, rail: Rail, host: Host) -> bool:
    table = rail.port.gids.assuming({})
    if not any(is_tagged(host, gid.netdev or "") for gid in table.values()):
        return False
    gid = table.get(choose_gid(table, "Ethernet", setup.settings, setup.environment.version))
    return gid is not None and is_tagged(host, gid.netdev or "")


@subjects
def each_roce_port(host: Host, rails: Rails, ports: RocePorts) -> Iterator[RocePort | Unchecked]:
    seen = {str(port.rail) for port in ports.all}
    why = "its interface is in another network namespace" if host.has_rdma_sysfs else "its QoS is not shown"
    for rail in each_roce_rail(host, rails):
        if isinstance(rail, Unchecked):
            yield rail
        elif str(rail) not in seen:
            yield Unchecked(rail.ids, str(rail), why)
    yield from ports.all
